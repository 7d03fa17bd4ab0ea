#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace halftape::io {

struct HttpReply {
  /// Of the last reply after redirects, or 0 if none came.
  long status = 0;
  /// Why the exchange broke off, if it did.
  std::string failure;
};

/// Follows redirects and keeps connections open between requests.
class HttpClient {
 public:
  /// `token`, if not empty, goes only to the scheme, host and port that a request's own URL names. An
  /// exchange in which nothing arrives for `stall_seconds` breaks off.
  HttpClient(const std::string& token, long stall_seconds);

  HttpReply head(const std::string& url);
  /// Asks for the bytes from `offset` on. `take` gets each piece with its own offset, since a server may
  /// start from 0 all the same.
  HttpReply get(const std::string& url, std::uint64_t offset,
                const std::function<void(std::string_view bytes, std::uint64_t offset)>& take);

  /// A header of the latest exchange, from its last reply. Empty if there is none.
  std::string header(const char* name) const;
  /// The same from the first reply that has it, which may be a redirect.
  std::string first_header(const char* name) const;

 private:
  HttpReply perform(const std::string& url);

  std::unique_ptr<void, void (*)(void*)> curl_;
  long stall_seconds_;
};

/// As one part of a URL's path.
std::string url_escaped(std::string_view text);

}  // namespace halftape::io
