#include "io/hub_server.h"

#include <cstdlib>

#include "core/text.h"

namespace halftape::io {
namespace {

/// An empty variable counts as unset.
std::optional<std::string> hub_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

Path in_users_home(const Path& relative) {
  const std::optional<std::string> home = hub_variable("HOME");
  check(home.has_value(), "cannot find the Hugging Face cache, since HOME is not set; set HF_HOME");
  return *home / relative;
}

std::optional<Path> hub_path_variable(const char* name) {
  const std::optional<std::string> value = hub_variable(name);
  if (!value) return std::nullopt;
  return value->starts_with("~/") ? in_users_home(value->substr(2)) : Path(*value);
}

Path hugging_face_home() {
  if (const auto home = hub_path_variable("HF_HOME")) return *home;
  if (const auto caches = hub_path_variable("XDG_CACHE_HOME")) return *caches / "huggingface";
  return in_users_home(".cache/huggingface");
}

std::string stored_hub_token() {
  const std::optional<Path> chosen = hub_path_variable("HF_TOKEN_PATH");
  const Path path = chosen ? *chosen : hugging_face_home() / "token";
  return is_present(path) ? read_file(path, 1 << 16) : "";
}

/// Empty if there is none.
std::string hub_token() {
  const std::optional<std::string> given = hub_variable("HF_TOKEN");
  std::string token = given ? *given : stored_hub_token();
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  token.erase(0, token.find_first_not_of(" \t\r\n"));
  check(std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; }), "the token in ",
        given ? "HF_TOKEN" : "the Hugging Face token file", " has a character that no token has");
  return token;
}

std::string hub_endpoint() {
  std::string endpoint = hub_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  check(endpoint.starts_with("https://") || endpoint.starts_with("http://"),
        "HF_ENDPOINT should start with https:// or http://");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  return endpoint;
}

long hub_stall_seconds() {
  constexpr long most_seconds = 24L * 60 * 60;
  const std::string given = hub_variable("HF_HUB_DOWNLOAD_TIMEOUT").value_or("30");
  const long seconds = parse_number<long>(given).value_or(0);
  check(seconds > 0, "HF_HUB_DOWNLOAD_TIMEOUT should be a whole number of seconds, got '", given, "'");
  return std::min(seconds, most_seconds);
}

std::string hash_in_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

}  // namespace

Path hub_cache_root() {
  const std::optional<Path> chosen = hub_path_variable("HF_HUB_CACHE");
  return chosen ? *chosen : hugging_face_home() / "hub";
}

bool is_hub_offline() {
  const std::string value = hub_variable("HF_HUB_OFFLINE").value_or("");
  return value == "1" || parse_switch(value).value_or(false);
}

HubServer::HubServer(std::string repository) : HubServer(std::move(repository), hub_token()) {}

HubServer::HubServer(std::string repository, const std::string& token)
    : repository_(std::move(repository)),
      endpoint_(hub_endpoint()),
      has_token_(!token.empty()),
      http_(token, hub_stall_seconds()) {}

std::string HubServer::url_of(const std::string& revision, const std::string& name) const {
  return concat(endpoint_, '/', repository_, "/resolve/", url_escaped(revision), '/', url_escaped(name));
}

void HubServer::check_status(const HttpReply& reply, const std::string& name) const {
  if (reply.status == 401 && has_token_)
    fail("the hub refuses your token for ", repository_, " (HTTP 401); check the name, and HF_TOKEN");
  check(reply.status != 401, "the hub has no public model ", repository_,
        " (HTTP 401); check the name, or set HF_TOKEN if it is private or gated");
  check(reply.status != 403, "the hub denies access to ", repository_,
        " (HTTP 403); if it is gated, accept its terms on its page and set HF_TOKEN");
  check(reply.status < 400, "the hub answers HTTP ", reply.status, " for ", name, " of ", repository_,
        reply.status == 429 || reply.status >= 500 ? "; try again later" : "");
}

std::optional<HubFile> HubServer::look_up(const std::string& revision, const std::string& name) {
  const HttpReply reply = http_.head(url_of(revision, name));
  // The hub describes a large file in its redirect to the storage, whose own reply then does not matter.
  const std::string linked_etag = http_.first_header("X-Linked-Etag");
  const std::string linked_size = http_.first_header("X-Linked-Size");
  if (linked_etag.empty() || linked_size.empty()) {
    check(reply.failure.empty(), "cannot reach the hub for ", name, " of ", repository_, ": ", reply.failure);
    if (reply.status == 404) {
      const std::string cause = http_.header("X-Error-Code");
      check(cause != "RepoNotFound", "the hub has no model ", repository_, " (HTTP 404); check the name");
      check(cause != "RevisionNotFound", repository_, " has no revision '", revision, "' (HTTP 404)");
      return std::nullopt;
    }
    check_status(reply, name);
  }
  std::string commit = http_.first_header("X-Repo-Commit");
  std::string hash = hash_in_etag(linked_etag.empty() ? http_.header("ETag") : linked_etag);
  const auto bytes =
      parse_number<std::uint64_t>(linked_size.empty() ? http_.header("Content-Length") : linked_size);
  const auto require = [&](bool is_valid, const char* what) {
    check(is_valid, "the hub's reply for ", name, " of ", repository_, " has no valid ", what,
          "; check HF_ENDPOINT and any proxy");
  };
  require(is_commit_hash(commit), "commit");
  require(is_blob_hash(hash), "hash");
  require(bytes.has_value(), "size");
  check(!is_commit_hash(revision) || commit == revision, "the hub gave ", name, " of ", repository_,
        " from another commit than ", revision);
  return HubFile{std::move(commit), {std::move(hash), *bytes}};
}

void HubServer::download(const std::string& name, const HubFile& file, const Path& path,
                         const std::function<void(std::uint64_t)>& progress) {
  constexpr int most_attempts = 5;
  const File draft = File::append_to(path.string() + ".incomplete");
  const auto take = [&](std::string_view bytes, std::uint64_t offset) {
    if (offset == 0) draft.truncate(0);
    check(offset + bytes.size() <= file.blob.bytes, name, " of ", repository_, " is longer than the ",
          file.blob.bytes, " bytes that the hub announced");
    draft.write(bytes);
    progress(offset + bytes.size());
  };
  for (int attempt = 1; draft.size() < file.blob.bytes; ++attempt) {
    const std::uint64_t before = draft.size();
    const HttpReply reply = http_.get(url_of(file.commit, name), before, take);
    check_status(reply, name);
    const bool is_worth_resuming = draft.size() > before && attempt < most_attempts;
    check(draft.size() == file.blob.bytes || is_worth_resuming, "the download of ", name, " of ", repository_,
          " stopped at ", draft.size(), " of ", file.blob.bytes,
          " bytes: ", reply.failure.empty() ? "the reply ended early" : reply.failure,
          "; it will carry on from there next time");
  }
  if (!file.blob.matches(File::open(draft.path()))) {
    draft.truncate(0);
    fail(name, " of ", repository_, " arrived damaged, since its hash is not the one announced; try again");
  }
  draft.sync();
  move_file(draft.path(), path);
}

}  // namespace halftape::io
