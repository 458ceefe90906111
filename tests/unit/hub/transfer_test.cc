// One file's way over an unreliable network, into a cache that others use too.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>

#include <array>
#include <csignal>
#include <future>

#include "gateway/hub/backoff.h"
#include "tests/support/expect_error.h"
#include "tests/unit/hub/mock_hub.h"

namespace hearth {
namespace {

// While it lives, a write past `bytes` into any file fails, as on a disk that has filled up.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &original_);
    const rlimit limit{bytes, original_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &original_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit original_{};
  void (*handler_)(int) = std::signal(SIGXFSZ, SIG_IGN);
};

class Download : public HubTest {
 protected:
  // Whether the download succeeds, with the right bytes.
  bool arrives() const { return content(resolve()) == weights; }

  testing::AssertionResult gives_up(std::initializer_list<std::string_view> words) const {
    return fails_with(ErrorCode::kUnavailable, words, [&] { resolve(); });
  }

  void cut_next(int times, size_t bytes) {
    server.inject("/cdn/", times, [=](MockReply& reply) { reply.cut_at = bytes; });
  }

  void list_as(const std::string& fields) {
    server.inject("/tree/", 1, [=](MockReply& reply) {
      reply.body = R"([{"type":"file","path":"m.gguf",)" + fields + "}]";
    });
  }

  // Sets a check that reads 3,000 bytes, 1,000 at a time, and refuses the file if they are right.
  testing::AssertionResult is_refused_from_its_header() {
    options.check_gguf = [this](const RemoteFile& file) {
      std::string head(3000, '\0');
      for (size_t at = 0; at < head.size(); at += 1000) {
        file.read(at, std::as_writable_bytes(std::span(head)).subspan(at, 1000));
      }
      if (weights.starts_with(head)) bad_input("refused {} of {} bytes", file.name, file.size);
    };
    return fails_with(ErrorCode::kBadInput, {"refused acme/tiny/m.gguf of 600000 bytes"},
                      [&] { resolve(); });
  }

  // The Range of each request to the CDN. All must have an end, which is left out if it is the
  // file's.
  std::string ranges() const {
    std::string text;
    for (const MockRequest& request : server.cdn().requests()) {
      const std::string header = request.header("range");
      EXPECT_TRUE(header.starts_with("bytes=") && !header.ends_with('-')) << header;
      std::string range = header.substr(header.find('=') + 1);
      if (range.ends_with("-599999")) range.resize(range.find('-') + 1);
      text += (text.empty() ? "" : " ") + range;
    }
    return text;
  }

  const std::string weights = mock_weights(600'000, 1);
  const std::string commit = server.publish({{"m.gguf", weights}});
  const std::string etag = MockHub::etag("m.gguf", weights);
  const std::filesystem::path blob = repo_folder() / "blobs" / etag;
  const std::filesystem::path partial = blob.string() + ".incomplete";
};

TEST_F(Download, ResumesForAsLongAsItGainsGround) {
  cut_next(4, 100'000);
  EXPECT_TRUE(arrives());
  EXPECT_EQ(ranges(), "0- 100000- 200000- 300000- 400000-");
  EXPECT_FALSE(exists(partial));
}

TEST_F(Download, ALargeFileComesInRangesThatUseUpNoRetries) {
  options.range_bytes = 250'000;
  options.retries = 0;
  EXPECT_TRUE(arrives());
  EXPECT_EQ(ranges(), "0-249999 250000-499999 500000-");
}

TEST_F(Download, RangesUseUpNoRetriesAfterAFreshStartEither) {
  options.range_bytes = 100'000;
  put(partial, weights.substr(0, 550'000));
  server.inject("/cdn/", 1, [](MockReply& reply) { reply = {416}; });
  EXPECT_TRUE(arrives());
  EXPECT_EQ(server.cdn().requests().size(), 7);
}

TEST_F(Download, AServerMaySendLessThanTheRangeOrTheWholeFile) {
  options.range_bytes = 250'000;
  options.retries = 0;
  server.inject("/cdn/", 1, [&](MockReply& reply) {
    reply = {206, weights.substr(0, 10), {{"Content-Range", "bytes 0-9/600000"}}};
  });
  server.inject("/cdn/", 1, [&](MockReply& reply) { reply = {200, weights}; });
  EXPECT_TRUE(arrives());
  EXPECT_EQ(ranges(), "0-249999 10-250009");
}

TEST_F(Download, AServerThatSendsEmptyRangesIsGivenUp) {
  server.inject("/cdn/", kAlways, [](MockReply& reply) { reply.body.clear(); });
  EXPECT_TRUE(gives_up({"ended early"}));
}

TEST_F(Download, ResumesInALaterRun) {
  cut_next(1, 1000);
  server.inject("/cdn/", options.retries, [](MockReply& reply) { reply = {503, "busy"}; });
  EXPECT_TRUE(gives_up({"m.gguf", "HTTP 503"}));
  EXPECT_FALSE(exists(blob));
  EXPECT_TRUE(arrives());
  EXPECT_EQ(ranges(), "0- 1000- 1000- 1000-");
}

TEST_F(Download, AStallTimesOutAndResumes) {
  options.stall_timeout = std::chrono::milliseconds(500);
  options.retries = 50;  // A busy machine adds stalls of its own.
  server.inject("/cdn/", 1, [](MockReply& reply) {
    reply.cut_at = 1000;
    reply.stall = true;
  });
  EXPECT_TRUE(arrives());
  EXPECT_GE(server.cdn().requests().size(), 2);
}

TEST_F(Download, AResumeAnswered200StartsAgain) {
  put(partial, weights.substr(0, 1000));
  server.inject("/cdn/", 1, [&](MockReply& reply) { reply = {200, weights}; });
  EXPECT_TRUE(arrives());
  EXPECT_EQ(ranges(), "1000-");
}

TEST_F(Download, AResumeThatDoesNotFitStartsAgain) {
  for (const MockReply& misfit :
       {MockReply{206, "x", {{"Content-Range", "bytes 999-999/600000"}}},
        MockReply{206, "x", {{"Content-Range", "bytes 1000-1000/600001"}}}, MockReply{206, "x"},
        MockReply{416}}) {
    remove_all(options.cache);
    put(partial, weights.substr(0, 1000));
    server.inject("/cdn/", 1, [&](MockReply& reply) { reply = misfit; });
    EXPECT_TRUE(arrives());
  }
  EXPECT_EQ(ranges(), "1000- 0- 1000- 0- 1000- 0- 1000- 0-");
}

TEST_F(Download, APageInPlaceOfTheFileCostsNoBytes) {
  put(partial, weights.substr(0, 1000));
  server.inject("/cdn/", 1, [](MockReply& reply) { reply = {200, "<html>Sign in</html>"}; });
  EXPECT_TRUE(arrives());
  EXPECT_EQ(ranges(), "1000- 1000-");
}

TEST_F(Download, AHeaderIsReadInRangesAndLeavesNothingBehind) {
  options.token = "hf_example";
  EXPECT_TRUE(is_refused_from_its_header());
  EXPECT_EQ(ranges(), "0-1999 2000-5999");
  EXPECT_FALSE(exists(blob.parent_path()));
  EXPECT_EQ(server.api().requests("/resolve/").at(0).header("authorization"), "Bearer hf_example");
  EXPECT_EQ(server.cdn().requests().at(0).header("authorization"), "");
}

TEST_F(Download, AHeaderOutlastsCutsErrorsAndPages) {
  cut_next(1, 500);
  server.inject("/cdn/", 1, [](MockReply& reply) { reply = {200, "<html>Sign in</html>"}; });
  cut_next(1, 500);
  server.inject("/cdn/", 1, [](MockReply& reply) { reply = {503, "busy"}; });
  EXPECT_TRUE(is_refused_from_its_header());
  EXPECT_EQ(ranges(), "0-1999 500-1999 500-1999 1000-1999 1000-1999 2000-5999");
}

TEST_F(Download, APageOfUnstatedLengthIsNoPartOfAHeader) {
  server.inject("/cdn/", 1, [](MockReply& reply) {
    reply = {.body = "<html>Sign in</html>", .states_length = false};
  });
  EXPECT_TRUE(is_refused_from_its_header());
}

TEST_F(Download, AHeaderOutlastsAStall) {
  options.stall_timeout = std::chrono::milliseconds(200);
  options.retries = 50;
  server.inject("/cdn/", 1, [](MockReply& reply) {
    reply.cut_at = 500;
    reply.stall = true;
  });
  EXPECT_TRUE(is_refused_from_its_header());
}

TEST_F(Download, AHeaderComesFromAServerThatIgnoresRanges) {
  server.inject("/cdn/", kAlways, [&](MockReply& reply) { reply = {200, weights}; });
  EXPECT_TRUE(is_refused_from_its_header());
  EXPECT_EQ(server.cdn().requests().size(), 2);
}

TEST_F(Download, OnlyAFileThatIsNotCachedIsChecked) {
  int checks = 0;
  options.check_gguf = [&](const RemoteFile& file) {
    ++checks;
    std::array<std::byte, 2> tail{};
    file.read(file.size - 2, tail);
    EXPECT_EQ(static_cast<char>(tail[1]), weights.back());
    EXPECT_TRUE(
        fails_with(ErrorCode::kBadInput, {"truncated"}, [&] { file.read(file.size - 1, tail); }));
  };
  EXPECT_TRUE(arrives());
  EXPECT_TRUE(arrives());
  const std::string newer = server.publish({{"m.gguf", weights}, {"README.md", "new"}});
  EXPECT_EQ(resolve().parent_path().filename(), newer);
  EXPECT_EQ(checks, 1);
}

TEST_F(Download, AServerThatNeverResumesIsGivenUp) {
  server.inject("/cdn/", kAlways, [&](MockReply& reply) { reply = {200, weights, {}, 1000}; });
  EXPECT_TRUE(gives_up({"m.gguf"}));
  EXPECT_EQ(ranges(), "0- 1000- 1000-");
}

TEST_F(Download, ARevisionChangedBetweenRunsStartsAgain) {
  put(partial, weights.substr(0, 1000));
  const std::string newer = mock_weights(weights.size(), 2);
  server.publish({{"m.gguf", newer}});
  EXPECT_TRUE(content(resolve()) == newer);
  EXPECT_EQ(ranges(), "0-");
}

TEST_F(Download, StaysWithItsCommitWhenMainMoves) {
  server.inject("/cdn/", 1, [&](MockReply& reply) {
    reply.cut_at = 1000;
    server.publish({{"m.gguf", "newer"}});
  });
  EXPECT_TRUE(arrives());
}

TEST_F(Download, StartsAgainWhenItsCommitVanishes) {
  server.inject("/cdn/", 1, [&](MockReply& reply) {
    reply.cut_at = 1000;
    server.publish({{"m.gguf", "newer"}});
    server.forget(commit);
  });
  EXPECT_EQ(content(resolve()), "newer");
  EXPECT_EQ(ranges(), "0- 0-4");
}

TEST_F(Download, WhatAnEarlierRunLeftIsChecked) {
  for (const std::string& left : {weights, weights + 'x', std::string(1000, 'x')}) {
    remove_all(options.cache);
    put(partial, left);
    EXPECT_TRUE(arrives());
  }
  EXPECT_EQ(ranges(), "0- 1000- 0-");
}

TEST_F(Download, WrongBytesNeverBecomeABlob) {
  server.inject("/cdn/", 2, [](MockReply& reply) { reply.body[5] ^= 1; });
  EXPECT_TRUE(gives_up({"checksum"}));
  server.inject("/cdn/", options.retries + 1, [](MockReply& reply) { reply.body += 'x'; });
  EXPECT_TRUE(gives_up({"longer than listed"}));
  server.publish({{"config.json", "{}"}, {"model.safetensors", "ones"}});
  server.inject("/small/", 2, [](MockReply& reply) { reply.body = "[]"; });
  EXPECT_TRUE(gives_up({"config.json", "checksum"}));
  EXPECT_TRUE(is_empty(blob.parent_path()));
}

TEST_F(Download, PassingErrorsAreRetried) {
  server.inject("/revision/", 2, [](MockReply& reply) {
    reply = {429, "", {{"Retry-After", "9999"}}};
  });
  server.inject("/tree/", 1, [](MockReply& reply) { reply.cut_at = 5; });
  server.inject("/cdn/", 1, [](MockReply& reply) { reply = {403, "the link has expired"}; });
  server.inject("/cdn/", 1, [](MockReply& reply) { reply = {502, "not weights"}; });
  EXPECT_TRUE(arrives());
}

TEST(RequestedWait, IsTheLongestOfRetryAfterAndTheLimitsThatAreUsedUp) {
  const auto wait = [](int status, const std::string& limits, const std::string& retry_after = "") {
    return hub::requested_wait(
               {.status = status, .headers = {{"ratelimit", limits}, {"retry-after", retry_after}}})
        .count();
  };
  EXPECT_EQ(wait(429, R"("api";r=0;t=55)"), 56);
  EXPECT_EQ(wait(429, R"("api" ; t = 55 ; pk=:YQ==: ; r = 0)"), 56);
  EXPECT_EQ(wait(429, R"("api";r=9;t=200, "resolvers";r=0;t=70,"pages";r=0;t=3)"), 71);
  EXPECT_EQ(wait(429, R"("api";r=0;t=5)", "20"), 20);
  EXPECT_EQ(wait(429, R"("api";r=1;t=55)", "2"), 2);
  EXPECT_EQ(wait(503, R"("api";r=0;t=55)"), 0);
  EXPECT_EQ(wait(429, R"("api";r=0;t=18446744073709551615)"), 86'400);
  for (const char* damaged : {"", ";;=,", "r=0", "t=5", "r=0;t=-5", "r=0;t=soon"}) {
    EXPECT_EQ(wait(429, damaged), 0) << damaged;
  }
}

TEST_F(Download, ARateLimitThatLastsIsNotBlamedOnTheNetwork) {
  server.inject("/resolve/", kAlways, [](MockReply& reply) {
    reply = {429, "", {{"X-Error-Message", "Slow down"}}};
  });
  EXPECT_TRUE(gives_up({"HTTP 429 (Slow down)", "rate limit", "HF_TOKEN"}));
}

TEST_F(Download, ABrokenHubIsUnavailable) {
  server.inject("/revision/", options.retries + 1, [](MockReply& reply) { reply = {500}; });
  EXPECT_TRUE(gives_up({"acme/tiny", "HTTP 500"}));
  EXPECT_EQ(server.api().requests().size(), options.retries + 1);
  server.inject("/revision/", options.retries + 1, [](MockReply& reply) { reply = {0}; });
  EXPECT_TRUE(gives_up({options.endpoint, "check the network"}));
  server.inject("/tree/", 1, [](MockReply& reply) { reply.body = "<html>Sign in</html>"; });
  EXPECT_TRUE(gives_up({"list of files"}));
}

TEST_F(Download, TheTokenStaysWithTheEndpoint) {
  options.token = "hf_example";
  options.endpoint += '/';
  server.publish({{"config.json", "{}"}, {"model.safetensors", "ones"}});
  resolve();
  for (const MockRequest& request : server.api().requests()) {
    EXPECT_EQ(request.header("authorization"), "Bearer hf_example") << request.target;
  }
  ASSERT_EQ(server.cdn().requests("?signature=a%2Fb").size(), 1);
  EXPECT_EQ(server.cdn().requests()[0].header("authorization"), "");
}

TEST_F(Download, RedirectsAreBoundedAndStayWithHttp) {
  put(folder.path() / "local", weights);
  server.inject("/resolve/", 1, [&](MockReply& reply) {
    reply.headers["Location"] = "file://" + (folder.path() / "local").string();
  });
  EXPECT_TRUE(gives_up({"not an http"}));
  server.inject("/resolve/", kAlways,
                [](MockReply& reply) { reply.headers["Location"] = "m.gguf"; });
  EXPECT_TRUE(gives_up({"too many"}));
}

TEST_F(Download, AChecksumTheListingHidesIsAskedForAndValidated) {
  const std::string hidden = R"("size":600000,"lfs":{"oid":"****"})";
  list_as(hidden);
  server.inject("/resolve/", 1, [](MockReply& reply) { reply.headers["X-Linked-Etag"] = "../x"; });
  EXPECT_TRUE(gives_up({"no valid checksum"}));
  list_as(hidden);
  EXPECT_TRUE(arrives());
  EXPECT_TRUE(exists(blob));
  EXPECT_EQ(ranges(), "0-");
}

TEST_F(Download, DiskSpaceIsCheckedFirst) {
  list_as(R"("size":9000000000000000000,"lfs":{"oid":")" + etag + "\"}");
  EXPECT_TRUE(fails_with(ErrorCode::kExhausted, {"disk space", "9000000000.0 GB", "HF_HOME"},
                         [&] { resolve(); }));
  EXPECT_EQ(ranges(), "");
}

TEST_F(Download, DiskSpaceCountsEveryPart) {
  server.inject("/tree/", 1, [&](MockReply& reply) {
    const std::string rest =
        R"(-of-00002.gguf","size":4000000000000000000,"lfs":{"oid":")" + etag + "\"}}";
    const std::string start = R"({"type":"file","path":"m-0000)";
    reply.body = '[' + start + '1' + rest + ',' + start + '2' + rest + ']';
  });
  EXPECT_TRUE(fails_with(ErrorCode::kExhausted, {"8000000000.0 GB"}, [&] { resolve(); }));
}

TEST_F(Download, AWriteThatFailsMidwayIsResumedLater) {
  testing::internal::CaptureStderr();  // Or the limit would hit a long log of the tests.
  {
    const FileSizeLimit limit(400'000);
    EXPECT_TRUE(
        fails_with(ErrorCode::kInternal, {"too large", "again to resume"}, [&] { resolve(); }));
  }
  EXPECT_FALSE(exists(blob));
  EXPECT_TRUE(arrives());
  EXPECT_NE(testing::internal::GetCapturedStderr().find("resuming at 400.0 kB"), std::string::npos);
  EXPECT_EQ(ranges(), "0- 400000-");
}

TEST_F(Download, ADiskThatFillsUpIsAClearError) {
  create_directories(partial.parent_path());
  std::filesystem::create_symlink("/dev/full", partial);
  EXPECT_TRUE(
      fails_with(ErrorCode::kExhausted, {"no space left", "make room"}, [&] { resolve(); }));
  EXPECT_FALSE(exists(blob));
}

TEST_F(Download, TwoAtOnceGiveOneValidFile) {
  // Holds the lock until both have said that they are waiting for it.
  const std::filesystem::path lock_path =
      options.cache / ".locks/models--acme--tiny" / (etag + ".lock");
  const std::filesystem::path log_path = folder.path() / "stderr";
  put(lock_path, "");
  Descriptor lock(open(lock_path.c_str(), O_RDWR));
  ASSERT_EQ(flock(lock.get(), LOCK_EX), 0);
  const Descriptor log_file(open(log_path.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600));
  const RedirectedStderr redirected(log_file);

  auto first = std::async(std::launch::async, [&] { return arrives(); });
  auto second = std::async(std::launch::async, [&] { return arrives(); });
  const auto both_wait = [&] {
    const std::string text = content(log_path);
    return text.find("waiting for another") != text.rfind("waiting for another");
  };
  while (!both_wait()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  remove(lock_path);  // As some versions of Python's filelock do on release.
  lock.close();
  EXPECT_TRUE(first.get());
  EXPECT_TRUE(second.get());
  EXPECT_EQ(ranges(), "0-");
}

TEST_F(Download, ProgressIsPlainLinesOnStderr) {
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  resolve();
  const std::string text = testing::internal::GetCapturedStderr();
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
  EXPECT_TRUE(text.starts_with("hearth: downloading acme/tiny/m.gguf (600.0 kB)\n")) << text;
  EXPECT_EQ(text.find_first_of("\r\033"), std::string::npos);
}

}  // namespace
}  // namespace hearth
