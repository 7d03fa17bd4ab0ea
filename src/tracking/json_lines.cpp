#include <halftape/tracking.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "core/check.h"
#include "io/file.h"
#include "tracking/wall_time.h"

namespace halftape::tracking {
namespace {

using Json = nlohmann::ordered_json;

/// Where the lines end that a resumed run keeps. It will log the later steps again, and the very last line
/// may have been torn by a crash.
std::uint64_t end_of_step(const io::Path& path, std::int64_t last_step) {
  std::ifstream file(path, std::ios::binary);
  std::uint64_t read = 0;
  std::uint64_t kept = 0;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    read += line.size() + 1;
    const Json record = Json::parse(line, nullptr, false);
    if (!record.contains("step") || record["step"] <= last_step) kept = read;
  }
  return kept;
}

class JsonLines final : public Sink {
 public:
  explicit JsonLines(io::Path path) : path_(std::move(path)) {}

  void start(const RunOptions& options) override {
    io::make_folders(path_.parent_path());
    file_.emplace(io::File::append_to(path_));
    if (options.resume_after && file_->size() > 0) file_->truncate(end_of_step(path_, *options.resume_after));
    if (file_->size() > 0 && io::File::open(path_).read(1, file_->size() - 1) != "\n") file_->write("\n");
  }

  void write(std::int64_t step, const Metrics& metrics) override {
    check(file_.has_value(), "json_lines: the sink has not been started");
    Json record{{"step", step}, {"time", wall_time()}};
    for (const auto& [name, value] : metrics) {
      record[name == "step" || name == "time" ? name + "_metric" : name] = value;
    }
    file_->write(record.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n');
  }

 private:
  io::Path path_;
  std::optional<io::File> file_;
};

}  // namespace

std::shared_ptr<Sink> json_lines(const std::filesystem::path& file) {
  return std::make_shared<JsonLines>(file);
}

}  // namespace halftape::tracking
