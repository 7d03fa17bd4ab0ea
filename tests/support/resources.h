#pragma once

#include <halftape/halftape.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace halftape {

/// Sits between a device's pool and its real resource for one test, counting, failing and reporting to order.
class ScriptedMemory {
 public:
  struct Script : MemoryResource {
    void* allocate(std::size_t bytes, const Stream& stream) override {
      if (allocations++ >= fail_from) return real->allocate(std::size_t{1} << 50, stream);  // A real failure.
      outstanding_bytes += bytes;
      return real->allocate(bytes, stream);
    }

    void deallocate(void* pointer, std::size_t bytes, const Stream& stream) noexcept override {
      outstanding_bytes -= bytes;
      real->deallocate(pointer, bytes, stream);
    }

    MemoryCapacity capacity(Device) const override { return {total_bytes - outstanding_bytes, total_bytes}; }

    std::shared_ptr<MemoryResource> real;
    std::size_t allocations = 0;
    std::size_t fail_from = SIZE_MAX;
    std::size_t outstanding_bytes = 0;
    std::size_t total_bytes = 64 * GiB;
  };

  ScriptedMemory(Device device, bool caching)
      : device_(device), was_caching_(set_memory_caching(device, caching)) {
    script_->real = memory_resource(device);
    set_memory_resource(device, script_);
  }

  ~ScriptedMemory() {
    set_memory_resource(device_, script_->real);
    set_memory_caching(device_, was_caching_);
    set_memory_limit(device_, std::nullopt);
  }

  ScriptedMemory(const ScriptedMemory&) = delete;
  ScriptedMemory& operator=(const ScriptedMemory&) = delete;

  Script* operator->() const { return script_.get(); }

 private:
  Device device_;
  bool was_caching_;
  std::shared_ptr<Script> script_ = std::make_shared<Script>();
};

/// The variable is for tests that have been copied to another machine.
inline std::filesystem::path source_dir() {
  const char* moved_to = std::getenv("HALFTAPE_SOURCE_DIR");
  return moved_to != nullptr ? moved_to : HALFTAPE_SOURCE_DIR;
}

inline const std::filesystem::path fixtures = source_dir() / "tests/fixtures";

inline std::string contents_of(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// As they lie in memory.
template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

/// Sets or, given null, clears an environment variable until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    assign(value);
  }
  ~ScopedVariable() { assign(before_ ? before_->c_str() : nullptr); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  void assign(const char* value) const { value != nullptr ? setenv(name_, value, 1) : unsetenv(name_); }

  const char* name_;
  std::optional<std::string> before_;
};

/// Collects what the library logs until the end of the scope.
struct CapturedLog {
  CapturedLog() = default;
  ~CapturedLog() { set_log_sink(previous); }
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;

  std::vector<LogLevel> levels;
  std::vector<std::string> lines;
  LogSink previous = set_log_sink([this](LogLevel level, std::string_view line) {
    levels.push_back(level);
    lines.emplace_back(line);
  });
};

/// A folder that lasts for one test.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "halftape-XXXXXX";
    path_ = mkdtemp(pattern.data());
  }

  ~ScratchFolder() { std::filesystem::remove_all(path_); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

  std::string operator/(const std::string& name) const { return path_ / name; }
  std::string read(const std::string& name) const { return contents_of(path_ / name); }

  std::string write(const std::string& name, const std::string& contents) const {
    create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name, std::ios::binary) << contents;
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace halftape
