#include "io/file.h"

#include <fcntl.h>
#include <halftape/memory.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "core/check.h"

namespace halftape::io {

namespace {

/// The system would stop at a NUL, and so use another file than the one named.
const Path& without_nul(const Path& path) {
  if (path.native().find('\0') != std::string::npos)
    fail("a path has a NUL character after ", Path(path.c_str()));
  return path;
}

}  // namespace

File::File(Path path, int flags)
    : path_(std::move(path)), descriptor_(::open(without_nul(path_).c_str(), flags | O_CLOEXEC, 0666)) {
  require(descriptor_ >= 0, (flags & O_WRONLY) != 0 ? "write" : "read");
}

File File::open(const Path& path) {
  File file(path, O_RDONLY | O_NONBLOCK);  // Opening a pipe would wait for a writer.
  struct stat status {};
  file.require(fstat(file.descriptor_, &status) == 0, "read");
  check(!S_ISDIR(status.st_mode), path, " is a folder, not a file");
  check(S_ISREG(status.st_mode), "cannot read ", path, ": it is not a regular file");
  return file;
}

File File::create(const Path& path) { return {path, O_WRONLY | O_CREAT | O_TRUNC}; }
File File::append_to(const Path& path) { return {path, O_WRONLY | O_CREAT | O_APPEND}; }
File File::open_folder(const Path& path) { return {path.empty() ? "." : path, O_RDONLY | O_DIRECTORY}; }

File File::temporary() {
  const char* folder = std::getenv("TMPDIR");
  std::string name = Path(folder != nullptr && *folder != '\0' ? folder : "/tmp") / "halftape-XXXXXX";
  File file;
  file.path_ = name;
  file.descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  file.require(file.descriptor_ >= 0 && unlink(name.c_str()) == 0, "write");
  return file;
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

void File::require(bool succeeded, const char* action) const {
  if (!succeeded) fail("cannot ", action, ' ', path_, ": ", std::generic_category().message(errno));
}

std::uint64_t File::size() const {
  struct stat status {};
  require(fstat(descriptor_, &status) == 0, "read");
  return status.st_size;
}

void File::read(void* destination, std::size_t bytes, std::uint64_t offset) const {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(descriptor_, static_cast<char*>(destination) + done, bytes - done, offset + done));
    require(count >= 0, "read");
    check(count > 0, path_, " is cut off: it ends at byte ", offset + done, " of ", offset + bytes);
    done += count;
  }
}

std::string File::read(std::size_t bytes, std::uint64_t offset) const {
  std::string text(bytes, '\0');
  read(text.data(), bytes, offset);
  return text;
}

std::shared_ptr<const std::byte> File::map() const {
  const std::uint64_t bytes = size();
  if (bytes == 0) return nullptr;
  void* start = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, descriptor_, 0);
  require(start != MAP_FAILED, "map");  // NOLINT(performance-no-int-to-ptr): the system's macro
  return {static_cast<std::byte*>(start), [bytes](std::byte* first) { munmap(first, bytes); }};
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    require(count > 0, "write");
    bytes.remove_prefix(count);
  }
}

void File::truncate(std::uint64_t bytes) const { require(ftruncate(descriptor_, bytes) == 0, "write"); }

// Some network file systems can neither sync a folder nor lock one.
void File::sync() const { require(fsync(descriptor_) == 0 || errno == EINVAL, "write"); }
void File::lock() const { TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_EX)); }
void File::lock_shared() const { TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_SH)); }

bool File::try_lock() const { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

std::string read_file(const Path& path, std::size_t most_bytes) {
  const File file = File::open(path);
  check(file.size() <= most_bytes, path, " is ", format_bytes(file.size()), ", over the limit of ",
        format_bytes(most_bytes));
  return file.read(file.size());
}

bool is_present(const Path& path) {
  std::error_code error;
  return exists(path, error);
}

void make_folders(const Path& folder) {
  std::error_code error;
  if (!folder.empty()) create_directories(without_nul(folder), error);
  check(!error, "cannot create the folder ", folder, ": ", error.message());
}

void move_file(const Path& from, const Path& to) {
  std::error_code error;
  rename(from, to, error);
  check(!error, "cannot write ", to, ": ", error.message());
}

void replace_file(const Path& path, const std::function<void(const File&)>& write) {
  const Path draft = concat(without_nul(path).string(), ".partial-", gettid());
  try {
    const File file = File::create(draft);
    write(file);
    file.sync();
    move_file(draft, path);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
  File::open_folder(path.parent_path()).sync();
}

void replace_file(const Path& path, std::string_view contents) {
  replace_file(path, [&](const File& file) { file.write(contents); });
}

}  // namespace halftape::io
