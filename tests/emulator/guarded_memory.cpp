#include "emulator/guarded_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <deque>
#include <set>

#include "core/check.h"
#include "core/shape.h"
#include "emulator/fault.h"
#include "emulator/sanitizer.h"

namespace halftape::emulator {
namespace {

constexpr std::byte junk{0xFF};
constexpr std::size_t guard_bytes = 64 << 10;
/// More is left untouched, and so costs nothing. Each matmul's workspace is more.
constexpr std::size_t most_junk_bytes = 16 << 20;
/// How many freed mappings stay reserved, so that a late access finds nothing there.
constexpr std::size_t quarantine_length = 256;
constexpr int no_key = -1;

// Never destroyed: static tensors are freed after statics.
auto& live = *new std::set<const GuardedMemory*>;
auto& quarantined = *new std::deque<std::span<std::byte>>;

const std::array<int, device_count> keys{pkey_alloc(0, PKEY_DISABLE_ACCESS),
                                         pkey_alloc(0, PKEY_DISABLE_ACCESS)};

int key_of(int device) { return device == no_device ? no_key : keys.at(device); }

/// Explains a segfault. The access is then tried again, and ends the process as it would have without this.
const struct sigaction earlier_handler = [] {
  struct sigaction ours {};
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  ours.sa_sigaction = [](int signal, siginfo_t* info, void*) {
    sigaction(signal, &earlier_handler, nullptr);
    const auto* address = static_cast<const std::byte*>(info->si_addr);
    for (const GuardedMemory* memory : live) {
      if (memory->is_near(address)) return report_fault("an access " + memory->describe(address));
    }
    if (running_kernel != nullptr) report_fault("an access to memory that is freed, or was never allocated");
  };
  struct sigaction earlier {};
  sigaction(SIGSEGV, &ours, &earlier);
  return earlier;
}();

std::span<std::byte> reserve(std::byte* where, std::size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (where != nullptr ? MAP_FIXED : 0);
  void* first = mmap(where, bytes, PROT_NONE, flags, -1, 0);
  if (first == MAP_FAILED) fault(concat("cannot map ", bytes, " bytes: ", std::strerror(errno)));
  return {static_cast<std::byte*>(first), bytes};
}

}  // namespace

void fill_with_junk(std::span<std::byte> memory) {
  if (!memory.empty()) std::memset(memory.data(), static_cast<int>(junk), memory.size());
}

GuardedMemory::GuardedMemory(const char* kind, std::size_t bytes, std::size_t alignment, int device)
    : kind_(kind), device_(device) {
  const std::size_t padded = round_up(bytes, alignment);
  const std::size_t page_bytes = round_up(padded, getpagesize());
  mapping_ = reserve(nullptr, page_bytes + 2 * guard_bytes);
  pages_ = mapping_.subspan(guard_bytes, page_bytes);
  bytes_ = pages_.last(padded).first(bytes);
  if (pkey_mprotect(pages_.data(), page_bytes, PROT_READ | PROT_WRITE, key_of(device)) != 0)
    fault(concat("cannot map ", bytes, " bytes: ", std::strerror(errno)));

  const DeviceAccess access(device);
  if (bytes <= most_junk_bytes) fill_with_junk(bytes_);
  for (const std::span<std::byte> margin : margins()) {
    fill_with_junk(margin);
    HT_TELL_ASAN(__asan_poison_memory_region(margin.data(), margin.size()));
  }
  live.insert(this);
}

GuardedMemory::~GuardedMemory() {
  const DeviceAccess access(device_);
  for (const std::span<std::byte> margin : margins()) {
    HT_TELL_ASAN(__asan_unpoison_memory_region(margin.data(), margin.size()));
    const auto written = std::ranges::find_if(margin, [](std::byte value) { return value != junk; });
    if (written != margin.end()) fault("there was a write " + describe(&*written));
  }
  live.erase(this);
  quarantined.push_back(reserve(mapping_.data(), mapping_.size()));
  if (quarantined.size() <= quarantine_length) return;
  munmap(quarantined.front().data(), quarantined.front().size());
  quarantined.pop_front();
}

bool GuardedMemory::is_near(const std::byte* address) const {
  return address >= mapping_.data() && address < mapping_.data() + mapping_.size();
}

std::string GuardedMemory::describe(const std::byte* address) const {
  const std::ptrdiff_t offset = address - bytes_.data();
  const std::string place = concat("at byte ", offset, " of ", bytes_.size(), " bytes of ", kind_);
  if (offset < 0 || offset >= std::ssize(bytes_)) return "out of bounds, " + place;
  return concat("from ", running_kernel != nullptr ? "another device, " : "the host, ", place);
}

bool devices_are_protected() { return key_of(device_count - 1) != no_key; }

DeviceAccess::DeviceAccess(int device) : key_(key_of(device)) {
  if (key_ == no_key) return;
  rights_before_ = pkey_get(key_);
  pkey_set(key_, 0);
}

DeviceAccess::~DeviceAccess() {
  if (key_ != no_key) pkey_set(key_, rights_before_);
}

}  // namespace halftape::emulator
