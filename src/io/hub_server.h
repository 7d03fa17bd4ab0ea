#pragma once

#include <functional>
#include <optional>
#include <string>

#include "io/http.h"
#include "io/hub_cache.h"

namespace halftape::io {

/// From `HF_HUB_CACHE` or `HF_HOME`, or else the usual place.
Path hub_cache_root();
bool is_hub_offline();

struct HubFile {
  std::string commit;
  HubBlob blob;
};

/// One repository on the hub or a mirror. It uses only the route `resolve`, which every mirror serves. No
/// message quotes a reply, which could hold the token.
class HubServer {
 public:
  explicit HubServer(std::string repository);

  /// Nothing if the revision has no such file.
  std::optional<HubFile> look_up(const std::string& revision, const std::string& name);
  /// Carries on from what an earlier call left beside `path`, which appears only once its size and hash are
  /// right.
  void download(const std::string& name, const HubFile& file, const Path& path,
                const std::function<void(std::uint64_t bytes)>& progress);

 private:
  HubServer(std::string repository, const std::string& token);
  std::string url_of(const std::string& revision, const std::string& name) const;
  void check_status(const HttpReply& reply, const std::string& name) const;

  std::string repository_;
  std::string endpoint_;
  bool has_token_;
  HttpClient http_;
};

}  // namespace halftape::io
