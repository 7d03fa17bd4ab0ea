#pragma once

#include <halftape/halftape.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <memory>
#include <string>
#include <utility>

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

  std::string write(const std::string& name, const std::string& contents) const {
    create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name, std::ios::binary) << contents;
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace halftape
