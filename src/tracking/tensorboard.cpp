#include <halftape/tracking.h>
#include <unistd.h>

#include <bit>
#include <iomanip>

#include "core/check.h"
#include "io/crc32c.h"
#include "io/file.h"
#include "tracking/wall_time.h"

// An event file is a series of TFRecords, each holding one `Event` protocol buffer.

namespace halftape::tracking {
namespace {

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// A field is its number and wire type, then its value.
std::string field(int number, std::int64_t value) { return varint(number << 3) + varint(value); }
std::string field(int number, double value) { return varint(number << 3 | 1) + bytes_of(value); }
std::string field(int number, float value) { return varint(number << 3 | 5) + bytes_of(value); }
std::string field(int number, const std::string& value) {
  return varint(number << 3 | 2) + varint(value.size()) + value;
}

enum EventField { event_time = 1, event_step, event_file_version, event_summary = 5, event_session_log = 7 };
enum SummaryField { summary_value = 1, value_tag = 1, value_number };
constexpr int session_status = 1;
constexpr std::int64_t session_started = 1;

std::string with_checksum(const std::string& bytes) {
  return bytes + bytes_of<std::uint32_t>(std::rotr(io::crc32c(bytes), 15) + 0xA282EAD8);
}

class TensorBoard final : public Sink {
 public:
  explicit TensorBoard(io::Path folder) : folder_(std::move(folder)) {}

  void start(const RunOptions& options) override {
    io::make_folders(folder_);
    // Readers take a folder's files in the order of their names.
    const std::string name = concat("events.out.tfevents.", std::fixed, wall_time(), ".halftape.", getpid());
    file_.emplace(io::File::append_to(folder_ / name));
    add_event(0, field(event_file_version, std::string("brain.Event:2")));
    // At each start but the first that it meets, TensorBoard forgets what it has from that step on. A resumed
    // run has two, since the earlier files may have none.
    const std::string started = field(event_session_log, field(session_status, session_started));
    add_event(options.resume_after ? *options.resume_after + 1 : 0, started);
    if (options.resume_after) add_event(*options.resume_after + 1, started);
  }

  void write(std::int64_t step, const Metrics& metrics) override {
    check(file_.has_value(), "tensorboard: the sink has not been started");
    std::string summary;
    for (const auto& [name, value] : metrics)
      summary +=
          field(summary_value, field(value_tag, name) + field(value_number, static_cast<float>(value)));
    add_event(step, field(event_summary, summary));
  }

 private:
  void add_event(std::int64_t step, const std::string& contents) const {
    const std::string event = field(event_time, wall_time()) + field(event_step, step) + contents;
    file_->write(with_checksum(bytes_of<std::uint64_t>(event.size())) + with_checksum(event));
  }

  io::Path folder_;
  std::optional<io::File> file_;
};

}  // namespace

std::shared_ptr<Sink> tensorboard(const std::filesystem::path& folder) {
  return std::make_shared<TensorBoard>(folder);
}

}  // namespace halftape::tracking
