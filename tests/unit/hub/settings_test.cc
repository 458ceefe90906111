// What Hearth takes from its surroundings: variables, and the terminal.
#include <fcntl.h>

#include <cstdlib>
#include <optional>

#include "gateway/hub/progress.h"
#include "gateway/hub/url.h"
#include "tests/unit/hub/mock_hub.h"

namespace hearth {
namespace {

// Starts with none of these variables, and puts them back afterwards.
class Settings : public HubTest {
 public:
  Settings() {
    for (const char* name :
         {"HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE",
          "HF_ENDPOINT", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH",
          "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",
          "HF_HUB_DOWNLOAD_TIMEOUT", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "TERM"}) {
      std::optional<std::string>& saved = saved_[name];
      if (const char* value = std::getenv(name)) saved = value;
      unsetenv(name);
    }
  }

  ~Settings() override {
    for (const auto& [name, value] : saved_) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }
  }

  static HubOptions with(const char* name, const std::string& value) {
    setenv(name, value.c_str(), 1);
    return HubOptions::from_environment();
  }

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

TEST_F(Settings, NoHomeIsNoError) {
  const HubOptions bare = HubOptions::from_environment();
  EXPECT_EQ(bare.cache, "");
  EXPECT_EQ(bare.endpoint, "https://huggingface.co");
  EXPECT_EQ(with("HF_HOME", "~/hf").cache, "");
  EXPECT_EQ(resolve_model(".", bare), ".");
}

TEST_F(Settings, TheMostSpecificCacheVariableWins) {
  const std::filesystem::path& home = folder.path();
  EXPECT_EQ(with("HOME", home).cache, home / ".cache/huggingface/hub");
  EXPECT_EQ(with("XDG_CACHE_HOME", home / "xdg").cache, home / "xdg/huggingface/hub");
  EXPECT_EQ(with("HF_HOME", "~/hf").cache, home / "hf/hub");
  EXPECT_EQ(with("HF_HUB_CACHE", "${HOME}/a$HF_TOKEN$").cache, home / "a$HF_TOKEN$");
  EXPECT_EQ(with("HF_HUB_CACHE", "$XDG_CACHE_HOME/b").cache, home / "xdg/b");
  EXPECT_EQ(with("HF_HUB_CACHE", "").cache, home / "hf/hub");
}

TEST_F(Settings, TheTokenComesFromTheVariableOrTheFile) {
  EXPECT_EQ(with("HF_HOME", folder.path()).token, "");
  put(folder.path() / "token",
      std::string("\xFF\xFEh\0f\0\r\0\n\0", 10));  // As PowerShell saves it.
  EXPECT_EQ(HubOptions::from_environment().token, "hf");
  put(folder.path() / "token", "hf_file\n");
  EXPECT_EQ(HubOptions::from_environment().token, "hf_file");
  EXPECT_EQ(with("HF_TOKEN", " hf_variable\r\n").token, "hf_variable");
  EXPECT_EQ(with("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").token, "");
}

TEST_F(Settings, NetworkVariables) {
  EXPECT_TRUE(with("HF_HUB_OFFLINE", "Yes").offline);
  EXPECT_FALSE(with("HF_HUB_OFFLINE", "0").offline);
  EXPECT_EQ(with("HF_ENDPOINT", server.api().url()).endpoint, server.api().url());
  EXPECT_EQ(with("SSL_CERT_FILE", "a.pem").ca_bundle, "a.pem");
  EXPECT_EQ(with("CURL_CA_BUNDLE", "b.pem").ca_bundle, "b.pem");
  EXPECT_EQ(with("HF_HUB_DOWNLOAD_TIMEOUT", "7").stall_timeout.count(), 7000);
}

TEST_F(Settings, ATerminalGetsABarThatIsErased) {
  const Descriptor screen(posix_openpt(O_RDWR | O_NOCTTY));
  ASSERT_TRUE(screen.valid() && unlockpt(screen.get()) == 0);
  {
    const RedirectedStderr redirected(Descriptor(open(ptsname(screen.get()), O_WRONLY | O_NOCTTY)));
    hub::Progress(0, 100).update(50);
  }
  std::string text;
  for (char c = 0; read(screen.get(), &c, 1) == 1;) text += c;
  EXPECT_TRUE(text.starts_with("\r\033[K[###############               ]  50% of 100 B")) << text;
  EXPECT_TRUE(text.ends_with("\r\033[K"));
}

TEST(ProgressLine, ShowsShareSpeedAndTimeLeftWithinTheWidth) {
  EXPECT_EQ(hub::progress_line(200'000'000, 2'000'000'000, 25e6, 80),
            "[###                           ]  10% of 2.0 GB, 25.0 MB/s, 1:12 left");
  EXPECT_EQ(hub::progress_line(200'000'000, 2'000'000'000, 25e6, 15), " 10% of 2.0 GB");
}

TEST(Origin, IsSchemeHostAndPort) {
  const hub::Url base = hub::parse_url("https://hub.example/a/b").value_or(hub::Url{});
  const auto origin = [&](const char* reference) {
    return hub::parse_url(reference, &base).value_or(hub::Url{}).origin;
  };
  EXPECT_EQ(base.origin, "https://hub.example:443");
  EXPECT_EQ(origin("../c"), base.origin);
  EXPECT_EQ(origin("https://HUB.example:443/"), base.origin);
  EXPECT_EQ(origin("http://hub.example:443/"), "http://hub.example:443");
  EXPECT_EQ(origin("//cdn.example/x"), "https://cdn.example:443");
  EXPECT_EQ(origin("https://hub.example@cdn.example/"), "https://cdn.example:443");
  EXPECT_EQ(origin("ftp://hub.example/"), "");
}

}  // namespace
}  // namespace hearth
