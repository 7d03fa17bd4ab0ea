#include "io/hub_cache.h"

#include <openssl/evp.h>

#include <array>
#include <fstream>
#include <memory>

#include "core/text.h"

namespace halftape::io {
namespace {

constexpr std::size_t sha1_digits = 40;
constexpr std::size_t sha256_digits = 64;

bool is_hex_of(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string hex_digest(const EVP_MD* kind, std::string_view prefix, const File& file) {
  const auto require = [&](bool succeeded) { check(succeeded, "OpenSSL cannot hash ", file.path()); };
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  const auto add = [&](std::string_view bytes) {
    require(EVP_DigestUpdate(context.get(), bytes.data(), bytes.size()) == 1);
  };
  require(context != nullptr && EVP_DigestInit_ex(context.get(), kind, nullptr) == 1);
  add(prefix);
  constexpr std::uint64_t block = 1 << 20;
  for (std::uint64_t at = 0, size = file.size(); at < size; at += block)
    add(file.read(std::min(block, size - at), at));

  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  require(EVP_DigestFinal_ex(context.get(), digest.data(), &length) == 1);
  std::string hex;
  for (unsigned i = 0; i < length; ++i) hex += concat(std::hex, digest[i] / 16, digest[i] % 16);
  return hex;
}

}  // namespace

bool HubBlob::matches(const File& file) const {
  if (file.size() != bytes) return false;
  if (hash.size() == sha256_digits) return hex_digest(EVP_sha256(), "", file) == hash;
  return hex_digest(EVP_sha1(), concat("blob ", bytes, '\0'), file) == hash;
}

bool is_commit_hash(std::string_view text) { return is_hex_of(text, sha1_digits); }
bool is_blob_hash(std::string_view text) {
  return is_hex_of(text, sha1_digits) || is_hex_of(text, sha256_digits);
}

HubCache::HubCache(const Path& root, std::string_view repository) {
  const std::size_t slash = repository.find('/');
  const std::string name =
      concat("models--", repository.substr(0, slash), "--", repository.substr(slash + 1));
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  if (is_commit_hash(revision)) return revision;
  const Path ref = folder_ / "refs" / revision;
  if (!is_present(ref)) return std::nullopt;
  std::string commit = read_file(ref, 1024);
  commit.erase(commit.find_last_not_of("\r\n") + 1);
  check(is_commit_hash(commit), ref, " does not hold a commit's hash; delete it");
  return commit;
}

void HubCache::pin(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const Path ref = folder_ / "refs" / revision;
  make_folders(ref.parent_path());
  replace_file(ref, commit);
}

File HubCache::lock_blob(const std::string& hash) const {
  make_folders(blob(hash).parent_path());
  make_folders(locks_);
  File lock = File::append_to(locks_ / (hash + ".lock"));
  lock.lock();
  return lock;
}

void HubCache::link(const std::string& commit, const std::string& file, const std::string& hash) const {
  const Path path = snapshot(commit) / file;
  if (is_present(path)) return;
  make_folders(snapshot(commit));
  std::error_code error;
  remove(path, error);  // A link whose blob was deleted.
  create_symlink(blob(hash).lexically_relative(snapshot(commit)), path, error);
  check(!error, "cannot write ", path, ": ", error.message());
}

bool HubCache::is_absent(const std::string& commit, const std::string& file) const {
  return is_present(folder_ / ".no_exist" / commit / file);
}

// The note only saves a request, so a cache that is read-only does without it.
void HubCache::note_absent(const std::string& commit, const std::string& file) const {
  std::error_code ignored;
  create_directories(folder_ / ".no_exist" / commit, ignored);
  const std::ofstream note(folder_ / ".no_exist" / commit / file);
}

}  // namespace halftape::io
