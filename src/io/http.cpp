#include "io/http.h"

#include <curl/curl.h>

#include <cstdlib>
#include <exception>

#include "core/check.h"

namespace halftape::io {
namespace {

constexpr long most_redirects = 10;

template <class Value>
void set_curl_option(CURL* curl, CURLoption option, Value value) {
  const CURLcode code = curl_easy_setopt(curl, option, value);
  check(code == CURLE_OK, "cannot set up libcurl: ", curl_easy_strerror(code));
}

long latest_status(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

/// Carries a body from libcurl to C++, and an exception back around it.
struct BodyReceiver {
  static std::size_t receive(char* data, std::size_t, std::size_t bytes, void* receiver) {
    auto& self = *static_cast<BodyReceiver*>(receiver);
    try {
      self.take({data, bytes});
      return bytes;
    } catch (...) {
      self.error = std::current_exception();
      return 0;
    }
  }

  std::function<void(std::string_view)> take;
  std::exception_ptr error = {};
};

}  // namespace

HttpClient::HttpClient(const std::string& token, long stall_seconds)
    : curl_(curl_easy_init(), curl_easy_cleanup), stall_seconds_(stall_seconds) {
  CURL* curl = curl_.get();
  check(curl != nullptr, "cannot start libcurl");
  set_curl_option(curl, CURLOPT_USERAGENT, "halftape");
  set_curl_option(curl, CURLOPT_NOSIGNAL, 1L);
  set_curl_option(curl, CURLOPT_FAILONERROR, 1L);
  set_curl_option(curl, CURLOPT_FOLLOWLOCATION, 1L);
  set_curl_option(curl, CURLOPT_MAXREDIRS, most_redirects);
  set_curl_option(curl, CURLOPT_CONNECTTIMEOUT, stall_seconds);
  set_curl_option(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  set_curl_option(curl, CURLOPT_LOW_SPEED_TIME, stall_seconds);
  set_curl_option(curl, CURLOPT_WRITEFUNCTION, &BodyReceiver::receive);
  if (const char* certificates = std::getenv("SSL_CERT_FILE"))
    set_curl_option(curl, CURLOPT_CAINFO, certificates);
  if (token.empty()) return;
  // libcurl withholds credentials once a redirect changes the scheme, the host or the port.
  set_curl_option(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  set_curl_option(curl, CURLOPT_XOAUTH2_BEARER, token.c_str());
}

HttpReply HttpClient::head(const std::string& url) {
  set_curl_option(curl_.get(), CURLOPT_NOBODY, 1L);
  set_curl_option(curl_.get(), CURLOPT_RANGE, nullptr);
  return perform(url);
}

HttpReply HttpClient::get(const std::string& url, std::uint64_t offset,
                          const std::function<void(std::string_view, std::uint64_t)>& take) {
  std::uint64_t received = 0;
  BodyReceiver receiver{[&](std::string_view bytes) {
    const bool is_partial = latest_status(curl_.get()) == 206;
    take(bytes, (is_partial ? offset : 0) + received);
    received += bytes.size();
  }};
  set_curl_option(curl_.get(), CURLOPT_HTTPGET, 1L);
  set_curl_option(curl_.get(), CURLOPT_RANGE, offset > 0 ? concat(offset, '-').c_str() : nullptr);
  set_curl_option(curl_.get(), CURLOPT_WRITEDATA, &receiver);
  HttpReply reply = perform(url);
  if (receiver.error) std::rethrow_exception(receiver.error);
  return reply;
}

HttpReply HttpClient::perform(const std::string& url) {
  set_curl_option(curl_.get(), CURLOPT_URL, url.c_str());
  set_curl_option(curl_.get(), CURLOPT_PROTOCOLS_STR, url.starts_with("https:") ? "https" : "http,https");
  const CURLcode code = curl_easy_perform(curl_.get());
  HttpReply reply{latest_status(curl_.get()), ""};
  if (code == CURLE_OPERATION_TIMEDOUT)
    reply.failure = concat("the connection stalled for ", stall_seconds_, " s");
  else if (code != CURLE_OK && code != CURLE_HTTP_RETURNED_ERROR)
    reply.failure = curl_easy_strerror(code);
  return reply;
}

std::string HttpClient::header(const char* name) const {
  curl_header* found = nullptr;
  return curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

std::string HttpClient::first_header(const char* name) const {
  curl_header* found = nullptr;
  for (int reply = 0; reply <= most_redirects; ++reply)
    if (curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, reply, &found) == CURLHE_OK) return found->value;
  return "";
}

std::string url_escaped(std::string_view text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  check(escaped != nullptr, "cannot make a URL of '", text, "'");
  return escaped.get();
}

}  // namespace halftape::io
