#include <halftape/io/hub.h>
#include <httplib.h>
#include <openssl/evp.h>

#include <future>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "core/check.h"
#include "support/resources.h"
#include "support/tensors.h"

namespace halftape::io {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::IsEmpty;
using ::testing::Not;

const std::string first_commit(40, 'a');
const std::string test_token = "hf_madeUpForThisTest";

/// As the hub names a file: weights by SHA-256, and the others as Git does.
std::string hub_hash(const std::string& name, const std::string& contents) {
  const bool is_large = name.ends_with(".safetensors");
  const std::string bytes = is_large ? contents : concat("blob ", contents.size(), '\0', contents);
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_Digest(bytes.data(), bytes.size(), digest.data(), &length, is_large ? EVP_sha256() : EVP_sha1(),
             nullptr);
  std::string hex;
  for (unsigned i = 0; i < length; ++i) hex += concat(std::hex, digest[i] / 16, digest[i] % 16);
  return hex;
}

/// Answers on a free port of this machine, and remembers what it was asked.
class LocalServer {
 public:
  explicit LocalServer(const httplib::Server::Handler& answer) {
    server_.set_tcp_nodelay(true);
    server_.Get(".*", [this, answer](const httplib::Request& request, httplib::Response& response) {
      {
        const std::lock_guard lock(mutex_);
        requests_.push_back(concat(request.method, ' ', fs::path(request.path).filename().string(), ' ',
                                   request.get_header_value("Range")));
        credentials_.push_back(request.get_header_value("Authorization"));
      }
      answer(request, response);
    });
    port_ = server_.bind_to_any_port("127.0.0.1");
    check(port_ > 0, "cannot start a server");
    thread_ = std::jthread([this] { server_.listen_after_bind(); });
    while (!server_.is_running()) std::this_thread::yield();
  }

  ~LocalServer() { server_.stop(); }
  LocalServer(const LocalServer&) = delete;
  LocalServer& operator=(const LocalServer&) = delete;

  std::string url(const char* host = "127.0.0.1") const { return concat("http://", host, ':', port_); }

  /// Those since the last call.
  std::vector<std::string> requests() {
    const std::lock_guard lock(mutex_);
    return std::exchange(requests_, {});
  }

  std::vector<std::string> credentials() {
    const std::lock_guard lock(mutex_);
    return std::exchange(credentials_, {});
  }

 private:
  httplib::Server server_;
  int port_;
  std::mutex mutex_;
  std::vector<std::string> requests_;
  std::vector<std::string> credentials_;
  std::jthread thread_;
};

/// A hub with one repository, whose weights lie on a second server.
class Hub : public ::testing::Test {
 protected:
  Hub() { behave(); }

  void behave() {
    on_hub = std::bind_front(&Hub::answer_as_hub, this);
    on_storage = std::bind_front(&Hub::answer_as_storage, this);
  }

  void answer_as_hub(const httplib::Request& request, httplib::Response& response) {
    const std::string name = fs::path(request.path).filename();
    response.status = files.contains(name) ? 200 : 404;
    if (!files.contains(name)) return;
    const std::string& contents = files.at(name);
    const std::string etag = '"' + hub_hash(name, contents) + '"';
    response.set_header("X-Repo-Commit", commit);
    if (name.ends_with(".safetensors")) {
      response.set_header("X-Linked-Etag", etag);
      response.set_header("X-Linked-Size", std::to_string(contents.size()));
      response.set_redirect(concat(storage_url, '/', name));
    } else {
      response.set_header("ETag", "W/" + etag);
      response.set_content(contents, "text/plain");
    }
  }

  void answer_as_storage(const httplib::Request& request, httplib::Response& response) {
    response.set_header("ETag", "\"the-storage's-own\"");
    response.set_content(files.at(fs::path(request.path).filename()), "application/octet-stream");
  }

  /// The storage then sends the weights as far as `end`, and hangs up.
  void break_off_at(std::size_t end) {
    on_storage = [this, end](const httplib::Request&, httplib::Response& response) {
      response.set_content_provider(weights.size(), "application/octet-stream",
                                    [this, end](std::size_t offset, std::size_t, httplib::DataSink& sink) {
                                      return offset < end &&
                                             sink.write(weights.data() + offset, end - offset);
                                    });
    };
  }

  void replace_header(const char* name, const char* value) {
    on_hub = [this, name, value](const httplib::Request& request, httplib::Response& response) {
      answer_as_hub(request, response);
      response.headers.erase(name);
      response.set_header(name, value);
    };
  }

  void refuse_with(int status, const char* code = "") {
    on_hub = [status, code](const httplib::Request& request, httplib::Response& response) {
      response.status = status;
      response.set_header("X-Error-Code", code);
      response.set_header("X-Error-Message", request.get_header_value("Authorization"));
    };
  }

  fs::path repository() const { return home.path() / "hub/models--owner--model"; }
  static fs::path get(const HubOptions& options = {}) { return hub_folder("owner/model", options); }

  std::string weights = std::string(3000, 'w') + std::string(2000, 'x');
  std::map<std::string, std::string> files{{"config.json", "{}\n"},      {"tokenizer.json", "tokens"},
                                           {"LICENSE", "terms"},         {"chat_template.jinja", "chat"},
                                           {"pytorch_model.bin", "old"}, {"model.safetensors", weights}};
  std::string commit = first_commit;
  httplib::Server::Handler on_hub;
  httplib::Server::Handler on_storage;
  LocalServer hub{[this](const auto& request, auto& response) { on_hub(request, response); }};
  LocalServer storage{[this](const auto& request, auto& response) { on_storage(request, response); }};
  std::string storage_url = storage.url();
  ScratchFolder home;
  std::array<ScopedVariable, 8> variables{{{"HF_HOME", home.path().c_str()},
                                           {"HF_ENDPOINT", hub.url().c_str()},
                                           {"HF_HUB_CACHE", nullptr},
                                           {"HF_HUB_OFFLINE", nullptr},
                                           {"HF_HUB_DOWNLOAD_TIMEOUT", nullptr},
                                           {"HF_TOKEN", nullptr},
                                           {"HF_TOKEN_PATH", nullptr},
                                           {"no_proxy", "*"}}};
};

std::set<std::string> names_in_snapshot(const fs::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

TEST_F(Hub, TakesOnlyNamesThatStayInTheCache) {
  EXPECT_TRUE(is_hub_name("Qwen/Qwen2.5-0.5B_x"));
  for (const char* name :
       {"gpt2", "a/b/c", "/a", "a/", "./a", "../a", "a/..", "a--b/c", "a b/c", "~/a", "a/b?c"})
    EXPECT_ERROR(hub_folder(name), "expected a name such as OWNER/NAME") << name;
  for (const char* revision : {"", "..", "a/../../b", "/a", "a/"})
    EXPECT_ERROR(get({.revision = revision}), "expected a branch, a tag or a commit") << revision;
  EXPECT_THAT(hub.requests(), IsEmpty());
}

TEST_F(Hub, FillsTheStandardCacheAndThenNeedsNoNetwork) {
  std::map<std::string, std::pair<std::uint64_t, std::uint64_t>> told;
  const fs::path folder =
      get({.progress = [&](const std::string& name, std::uint64_t bytes, std::uint64_t total) {
        told[name] = {bytes, total};
      }});
  EXPECT_EQ(folder, repository() / "snapshots" / first_commit);
  EXPECT_THAT(names_in_snapshot(folder), ElementsAre("LICENSE", "chat_template.jinja", "config.json",
                                                     "model.safetensors", "tokenizer.json"));
  EXPECT_EQ(contents_of(folder / "model.safetensors"), weights);
  // As `git hash-object` names it.
  EXPECT_EQ(read_symlink(folder / "config.json"), "../../blobs/0967ef424bce6791893e9a57bb952f80fd536e93");
  EXPECT_EQ(contents_of(repository() / "refs/main"), first_commit);
  EXPECT_EQ(told["model.safetensors"], (std::pair<std::uint64_t, std::uint64_t>(5000, 5000)));

  hub.requests();
  commit = std::string(40, 'b');
  EXPECT_EQ(get(), folder);
  EXPECT_EQ(get({.revision = first_commit}), folder);
  EXPECT_THAT(hub.requests(), IsEmpty());

  storage.requests();
  EXPECT_EQ(get({.revision = "refs/pr/1"}).filename(), commit);
  EXPECT_EQ(contents_of(repository() / "refs/refs/pr/1"), commit);
  EXPECT_THAT(storage.requests(), Not(Contains(HasSubstr("GET"))));
}

TEST_F(Hub, FetchesOnlyWhatIsAskedForAndFromOneCommit) {
  EXPECT_THAT(names_in_snapshot(get({.files = HubFiles::config})), ElementsAre("config.json"));
  EXPECT_THAT(names_in_snapshot(get({.files = HubFiles::tokenizer})),
              ElementsAre("chat_template.jinja", "config.json", "tokenizer.json"));
  commit = std::string(40, 'b');
  EXPECT_ERROR(get(), "from another commit than " + first_commit);
}

TEST_F(Hub, UsesWhatAnotherProgramCachedWhenTheHubIsOutOfReach) {
  const std::string snapshot = "hub/models--owner--model/snapshots/" + first_commit;
  home.write("hub/models--owner--model/refs/main", first_commit);
  home.write(snapshot + "/config.json", "{}");
  {
    const ScopedVariable offline("HF_HUB_OFFLINE", "1");
    EXPECT_ERROR(get(), "HF_HUB_OFFLINE is set, and owner/model");
    home.write(snapshot + "/model.safetensors", weights);
    EXPECT_EQ(get(), home / snapshot);
    EXPECT_THAT(hub.requests(), IsEmpty());
  }
  const CapturedLog log;
  refuse_with(503);
  EXPECT_EQ(get(), home / snapshot);
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("using the files in the cache")));
  behave();
  EXPECT_EQ(contents_of(get() / "tokenizer.json"), "tokens");
}

TEST_F(Hub, FetchesShardsButNoneOutsideTheSnapshot) {
  files.erase("model.safetensors");
  files["a.safetensors"] = "first";
  const auto with_second_shard = [&](const std::string& name) {
    remove_all(repository());
    files["model.safetensors.index.json"] = R"({"weight_map": {"x": "a.safetensors", "y": ")" + name + "\"}}";
    return get();
  };
  EXPECT_ERROR(with_second_shard("b.safetensors"), "lacks b.safetensors");
  files["b.safetensors"] = "second";
  EXPECT_EQ(contents_of(with_second_shard("b.safetensors") / "b.safetensors"), "second");
  for (const std::string& name :
       {std::string("../b.safetensors"), home / "b.safetensors", std::string("pytorch_model.bin")})
    EXPECT_ERROR(with_second_shard(name), "expected a safetensors file beside the index");
}

TEST_F(Hub, FetchesAnAdapterAndNoWeightsButSafetensors) {
  files.erase("model.safetensors");
  EXPECT_ERROR(get(), "owner/model has no weights as safetensors");
  remove_all(repository());
  files = {{"adapter_config.json", "{}"}, {"adapter_model.safetensors", weights}};
  EXPECT_THAT(names_in_snapshot(get()), ElementsAre("adapter_config.json", "adapter_model.safetensors"));
}

TEST_F(Hub, CarriesOnWhereADownloadBrokeOff) {
  break_off_at(1000);
  EXPECT_ERROR(get(), "stopped at 1000 of 5000 bytes");
  storage.requests();
  behave();
  EXPECT_EQ(contents_of(get() / "model.safetensors"), weights);
  EXPECT_THAT(storage.requests(),
              ElementsAre("HEAD model.safetensors ", "GET model.safetensors bytes=1000-"));
}

TEST_F(Hub, StartsAgainIfTheServerCannotResume) {
  home.write("hub/models--owner--model/blobs/" + hub_hash("model.safetensors", weights) + ".incomplete",
             "www");
  on_storage = [&](const httplib::Request& request, httplib::Response& response) {
    const_cast<httplib::Request&>(request).ranges.clear();
    answer_as_storage(request, response);
  };
  EXPECT_EQ(contents_of(get() / "model.safetensors"), weights);
}

TEST_F(Hub, KeepsNothingOfTheWrongSizeOrHash) {
  std::string sent;
  on_storage = [&](const httplib::Request&, httplib::Response& response) {
    response.set_content(sent, "text/plain");
  };
  sent = std::string(5000, '?');
  EXPECT_ERROR(get(), "model.safetensors of owner/model arrived damaged");
  sent = weights + "more";
  EXPECT_ERROR(get(), "longer than the 5000 bytes");
  EXPECT_THAT(names_in_snapshot(repository() / "snapshots" / commit), Not(Contains("model.safetensors")));
  sent = weights;
  EXPECT_EQ(contents_of(get() / "model.safetensors"), weights);
}

TEST_F(Hub, TheProgressFunctionMayStopIt) {
  const auto stop = [](const std::string&, std::uint64_t, std::uint64_t) { throw Error("interrupted"); };
  EXPECT_ERROR(get({.progress = stop}), "interrupted");
  EXPECT_EQ(contents_of(get() / "config.json"), "{}\n");
}

TEST_F(Hub, TwoAtOnceDownloadEachFileOnce) {
  std::future<fs::path> other = std::async(std::launch::async, [] { return get(); });
  EXPECT_EQ(contents_of(get() / "model.safetensors"), weights);
  EXPECT_EQ(contents_of(other.get() / "model.safetensors"), weights);
  EXPECT_THAT(storage.requests(), Contains(HasSubstr("GET")).Times(1));
}

TEST_F(Hub, TheTokenGoesToNoOtherPortOrHostAndIntoNoFile) {
  const ScopedVariable token("HF_TOKEN", test_token.c_str());
  get();
  EXPECT_THAT(hub.credentials(), AllOf(Not(IsEmpty()), Each("Bearer " + test_token)));
  EXPECT_THAT(storage.credentials(), ElementsAre("", ""));
  for (const auto& entry : fs::recursive_directory_iterator(home.path()))
    EXPECT_THAT(entry.is_regular_file() ? contents_of(entry) : "", Not(HasSubstr(test_token)));

  remove_all(repository());
  storage_url = hub.url("localhost") + "/storage";
  on_hub = [&](const httplib::Request& request, httplib::Response& response) {
    request.path.starts_with("/storage") ? answer_as_storage(request, response)
                                         : answer_as_hub(request, response);
  };
  get();
  EXPECT_THAT(hub.credentials(), Contains("").Times(2));
}

TEST_F(Hub, ReadsTheStoredTokenAndShowsItInNoMessage) {
  home.write("token", test_token + "\r\n");
  refuse_with(401);
  EXPECT_THAT(error_of([] { get(); }), AllOf(HasSubstr("refuses your token"), Not(HasSubstr(test_token))));
  EXPECT_THAT(hub.credentials(), ElementsAre("Bearer " + test_token));
  const ScopedVariable token("HF_TOKEN", (test_token + "\nHost: x").c_str());
  EXPECT_EQ(error_of([] { get(); }), "the token in HF_TOKEN has a character that no token has");
}

TEST_F(Hub, ACommitOrHashCannotNameAnotherFolder) {
  replace_header("X-Repo-Commit", "../../outside");
  EXPECT_ERROR(get(), "has no valid commit");
  replace_header("ETag", "\"../../outside\"");
  EXPECT_ERROR(get(), "has no valid hash");
  EXPECT_TRUE(is_empty(home.path()));
  home.write("hub/models--owner--model/refs/main", "../../outside");
  EXPECT_ERROR(get(), "does not hold a commit's hash");
}

TEST_F(Hub, SaysWhyItWasRefused) {
  for (const auto& [status, code, message] : {std::tuple{401, "", "set HF_TOKEN if it is private or gated"},
                                              {403, "GatedRepo", "accept its terms"},
                                              {404, "RepoNotFound", "has no model owner/model"},
                                              {404, "RevisionNotFound", "has no revision 'main'"},
                                              {404, "", "no config.json or adapter_config.json"},
                                              {429, "", "try again later"}}) {
    refuse_with(status, code);
    EXPECT_ERROR(get(), message);
  }
  on_hub = [&](const httplib::Request&, httplib::Response& response) {
    response.set_redirect("file://" + home / "token");
  };
  EXPECT_ERROR(get(), "cannot reach the hub for config.json of owner/model: Unsupported protocol");
  EXPECT_TRUE(is_empty(home.path()));
}

TEST_F(Hub, GivesUpOnAServerThatSaysNothing) {
  const ScopedVariable patience("HF_HUB_DOWNLOAD_TIMEOUT", "1");
  std::promise<void> given_up;
  on_hub = [released = given_up.get_future().share()](const httplib::Request&, httplib::Response&) {
    released.wait();
  };
  EXPECT_ERROR(get(), "the connection stalled for 1 s");
  given_up.set_value();
}

}  // namespace
}  // namespace halftape::io
