#include "array/backing_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "core/check.h"

namespace halftape {
namespace {

std::string last_system_error() { return std::generic_category().message(errno); }

/// Returns how many bytes `transfer(done, left)` moved before the file ended. -1 is an error.
template <class Transfer>
std::int64_t transfer_all(std::size_t bytes, const Transfer& transfer) {
  std::size_t done = 0;
  while (done < bytes) {
    const ssize_t moved = transfer(done, bytes - done);
    if (moved < 0 && errno == EINTR) continue;
    if (moved < 0) return -1;
    if (moved == 0) break;
    done += moved;
  }
  return static_cast<std::int64_t>(done);
}

}  // namespace

BackingFile::BackingFile(int descriptor, std::string name)
    : descriptor_(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)), name_(std::move(name)) {
  if (descriptor_ < 0) fail("cannot open ", name_, ": ", last_system_error());
  first_stamp_ = stamp();
}

std::shared_ptr<BackingFile> BackingFile::temporary(std::size_t bytes) {
  const char* folder = std::getenv("TMPDIR");
  std::string path = concat(folder != nullptr && *folder != 0 ? folder : "/tmp", "/halftape-XXXXXX");
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) fail("cannot make the temporary file ", path, ": ", last_system_error());
  unlink(path.c_str());
  const std::unique_ptr<const int, void (*)(const int*)> closing(&descriptor,
                                                                 [](const int* open) { close(*open); });
  // A full disk shows now, and not half way through a write.
  errno = posix_fallocate(descriptor, 0, static_cast<off_t>(bytes));
  if (errno != 0) fail("cannot make the temporary file ", path, ": ", last_system_error());
  auto file = std::make_shared<BackingFile>(descriptor, path);
  file->is_temporary_ = true;
  return file;
}

BackingFile::~BackingFile() { close(descriptor_); }

std::string BackingFile::stamp() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) return "";
  return concat(status.st_size, ' ', status.st_mtim.tv_sec, '.', status.st_mtim.tv_nsec);
}

void BackingFile::read(void* destination, std::size_t bytes, std::uint64_t offset) const {
  const std::int64_t got = transfer_all(bytes, [&](std::size_t done, std::size_t left) {
    return pread(descriptor_, static_cast<char*>(destination) + done, left,
                 static_cast<off_t>(offset + done));
  });
  if (got < 0)
    throw LostFile(concat("cannot read the weights that wait in ", name_, ": ", last_system_error()));
  if (got < static_cast<std::int64_t>(bytes) || (!is_temporary_ && stamp() != first_stamp_))
    throw LostFile(concat(
        name_, " has changed, and frozen weights wait in it; it must stay as it is until the run ends"));
}

void BackingFile::write(const void* source, std::size_t bytes, std::uint64_t offset) const {
  const std::int64_t put = transfer_all(bytes, [&](std::size_t done, std::size_t left) {
    return pwrite(descriptor_, static_cast<const char*>(source) + done, left,
                  static_cast<off_t>(offset + done));
  });
  if (put != static_cast<std::int64_t>(bytes)) fail("cannot write to ", name_, ": ", last_system_error());
}

}  // namespace halftape
