#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>

namespace halftape::emulator {

inline constexpr int device_count = 2;
/// In place of a device, for memory that anyone may touch.
inline constexpr int no_device = -1;

/// Makes memory read as NaN in every floating type, and as -1 in every integer one.
void fill_with_junk(std::span<std::byte> memory);

/// Junk between two guard pages, and as near to the second as its alignment allows. An access to a guard is a
/// fault. So is one to the margins between: at once under AddressSanitizer, and otherwise a write is found
/// when the memory is freed, while a read gives junk.
class GuardedMemory {
 public:
  GuardedMemory(const char* kind, std::size_t bytes, std::size_t alignment, int device = no_device);
  ~GuardedMemory();
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;

  std::span<std::byte> bytes() const { return bytes_; }
  int device() const { return device_; }
  /// Whether `address` is in its pages or their guards.
  bool is_near(const std::byte* address) const;
  /// What was wrong with an access there.
  std::string describe(const std::byte* address) const;

 private:
  std::array<std::span<std::byte>, 2> margins() const {
    return {{{pages_.begin(), bytes_.begin()}, {bytes_.end(), pages_.end()}}};
  }

  const char* kind_;
  int device_;
  std::span<std::byte> mapping_;
  std::span<std::byte> pages_;
  std::span<std::byte> bytes_;
};

/// Whether the processor has protection keys. Without them anyone can touch a device's memory.
bool devices_are_protected();

/// Lets this thread touch a device's memory until the end of the scope.
class DeviceAccess {
 public:
  explicit DeviceAccess(int device);
  ~DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;

 private:
  int key_;
  int rights_before_ = 0;
};

}  // namespace halftape::emulator
