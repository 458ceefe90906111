// Which files a name stands for, and when the cache answers in place of the hub.
#include <set>

#include "tests/support/expect_error.h"
#include "tests/unit/hub/mock_hub.h"

namespace hearth {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

class Resolve : public HubTest {
 protected:
  static MockHub::Files folder_model() {
    return {{"config.json", "{}"},         {"tokenizer.json", "tokens"},
            {"tokenizer_config.json", ""}, {"chat_template.jinja", "chat"},
            {"model.safetensors", "ones"}, {"README.md", "about"},
            {"pytorch_model.bin", "old"},  {"tiny-Q8_0.gguf", "gguf"}};
  }

  static MockHub::Files sharded_model(const std::string& second_shard) {
    return {
        {"config.json", "{}"},
        {"model.safetensors.index.json",
         R"({"weight_map":{"a":"1.safetensors","b":"1.safetensors","c":")" + second_shard + "\"}}"},
        {"1.safetensors", "one"},
        {"2.safetensors", "two"},
        {"consolidated.safetensors", "both"}};
  }

  void publish_names(const Names& names) {
    MockHub::Files files;
    for (const std::string& name : names) files[name] = name;
    server.publish(files);
  }

  static Names names_in(const fs::path& path) {
    Names names;
    for (const auto& entry : fs::directory_iterator(path)) names.insert(entry.path().filename());
    return names;
  }

  testing::AssertionResult refuses(std::string_view model,
                                   std::initializer_list<std::string_view> words) const {
    return fails_with(ErrorCode::kBadInput, words, [&] { resolve(model); });
  }

  testing::AssertionResult is_incomplete_offline() const {
    HubOptions offline = options;
    offline.offline = true;
    return fails_with(ErrorCode::kUnavailable, {"not complete", "HF_HUB_OFFLINE"},
                      [&] { resolve_model("acme/tiny", offline); });
  }
};

TEST_F(Resolve, AnMtpHeadIsTheOneMostLikeTheModelAndIsFetchedOnce) {
  publish_names({"m-Q4_K_M.gguf", "m-Q5_K_S.gguf", "mtp-m-Q4_K_M.gguf", "MTP/mtp-m-Q8_0.gguf",
                 "MTP/mtp-m-longer-F16.gguf"});
  const auto head_of = [&](const std::string& name, const HubOptions& how) {
    return resolve_mtp_head(name, resolve_model(name, how), how).value_or("none");
  };
  HubOptions offline = options;
  offline.offline = true;
  const fs::path model = resolve("acme/tiny");
  EXPECT_EQ(head_of("acme/tiny", offline), "none");
  const fs::path head = model.parent_path() / "mtp-m-Q4_K_M.gguf";
  EXPECT_EQ(head_of("acme/tiny", options), head);
  EXPECT_EQ(head_of("acme/tiny", offline), head);
  EXPECT_EQ(head_of(model.string(), offline), head);
  EXPECT_EQ(names_in(model.parent_path()), (Names{"m-Q4_K_M.gguf", "mtp-m-Q4_K_M.gguf"}));
}

TEST_F(Resolve, PathsMakeNoRequest) {
  put(folder.path() / "blob", "x");
  EXPECT_EQ(resolve((folder.path() / "blob").string()), folder.path() / "blob");
  EXPECT_EQ(resolve("."), ".");
  for (const char* typo :
       {"models/x.gguf", "models/x.GGUF", "/acme/tiny", "./tiny", "../tiny", "~/tiny", "tiny",
        "a/b/c", "acme/", "acme/ti ny", "a--b/c", "acme/tiny:", ""}) {
    EXPECT_TRUE(refuses(typo, {"no such file"})) << typo;
  }
  EXPECT_TRUE(server.api().requests().empty());
}

TEST_F(Resolve, FolderTakesOnlyWhatItNeedsInTheSharedLayout) {
  const std::string commit = server.publish(folder_model());
  const fs::path model = resolve();
  EXPECT_EQ(model, repo_folder() / "snapshots" / commit);
  EXPECT_EQ(names_in(model), (Names{"config.json", "tokenizer.json", "tokenizer_config.json",
                                    "chat_template.jinja", "model.safetensors"}));
  EXPECT_EQ(content(model / "model.safetensors"), "ones");
  EXPECT_EQ(content(repo_folder() / "refs/main"), commit);
  // What `git hash-object` prints for "{}".
  const std::string id = "9e26dfeeb6e641a33dae4961196235bdb965b21b";
  EXPECT_EQ(fs::read_symlink(model / "config.json"), "../../blobs/" + id);
  EXPECT_TRUE(fs::exists(options.cache / ".locks/models--acme--tiny" / (id + ".lock")));
  EXPECT_EQ(names_in(repo_folder() / "blobs").size(), 5);
}

TEST_F(Resolve, TheGenerationConfigComesAlongAndIsAddedToACacheThatLacksIt) {
  publish_names({"config.json", "generation_config.json", "model.safetensors", "tokenizer.json"});
  const fs::path settings = resolve() / "generation_config.json";
  EXPECT_EQ(content(settings), "generation_config.json");
  fs::remove(settings);
  EXPECT_TRUE(is_incomplete_offline());
  fs::remove_all(repo_folder() / ".hearth");
  resolve();
  EXPECT_TRUE(fs::exists(settings));
}

TEST_F(Resolve, ShardsComeFromTheIndex) {
  server.publish(sharded_model("2.safetensors"));
  EXPECT_EQ(names_in(resolve()), (Names{"config.json", "model.safetensors.index.json",
                                        "1.safetensors", "2.safetensors"}));
}

TEST_F(Resolve, TokenizerOnlySkipsWeightsAndIsNoCompleteModel) {
  server.publish(folder_model());
  options.tokenizer_only = true;
  EXPECT_EQ(content(resolve() / "tokenizer.json"), "tokens");
  EXPECT_TRUE(server.cdn().requests().empty());
  options.tokenizer_only = false;
  EXPECT_TRUE(is_incomplete_offline());
  EXPECT_EQ(content(resolve() / "model.safetensors"), "ones");
}

TEST_F(Resolve, ConfigIsCheckedBeforeAnythingElseDownloads) {
  server.publish(folder_model());
  options.check_config = [](const fs::path& path) { bad_input("refused {}", content(path)); };
  EXPECT_TRUE(refuses("acme/tiny", {"refused {}"}));
  EXPECT_EQ(server.api().requests("/resolve/").size(), 1);

  int checks = 0;
  options.check_config = [&](const fs::path&) { ++checks; };
  resolve();
  resolve();
  EXPECT_EQ(checks, 2);
}

TEST_F(Resolve, TagsChooseOneGguf) {
  publish_names({"m-Q4_K_M.gguf", "m-Q4_K_S.gguf", "m.q6_k.gguf", "m-Q6_K_L.gguf", "m-BF16.gguf",
                 "m-F16.gguf", "mmproj-F16.gguf", "m-Q5_K_M.gguf", "a b#/m-IQ2_M.gguf"});
  EXPECT_EQ(content(resolve("acme/tiny:q4_k_m")), "m-Q4_K_M.gguf");
  EXPECT_EQ(content(resolve("acme/tiny:Q6_K")), "m.q6_k.gguf");
  EXPECT_EQ(content(resolve("acme/tiny:F16")), "m-F16.gguf");
  EXPECT_EQ(content(resolve("acme/tiny:Q5_K")), "m-Q5_K_M.gguf");
  EXPECT_EQ(content(resolve("acme/tiny:IQ2_M")), "a b#/m-IQ2_M.gguf");
  EXPECT_TRUE(refuses("acme/tiny:Q4_K", {"several", "m-Q4_K_M.gguf, m-Q4_K_S.gguf"}));
  EXPECT_TRUE(refuses("acme/tiny:Q2_M", {"no file", "m-BF16.gguf", "m.q6_k.gguf"}));
  EXPECT_TRUE(refuses("acme/tiny:mmproj-F16", {"no file"}));
  fs::remove_all(options.cache);
  publish_names({"m-IQ2_M.gguf", "m-IQ1_S.gguf"});
  EXPECT_TRUE(refuses("acme/tiny", {"acme/tiny:TAG", "m-IQ1_S.gguf, m-IQ2_M.gguf"}));
}

TEST_F(Resolve, DraftHeadsAndImportanceMatricesArePassedOver) {
  for (const std::string stem :
       {"mtp-m-Q4_K_M", "dflash-m-Q4_K_M", "eagle3-m-Q4_K_M", "dspark-m-Q4_K_M", "m-mtp-Q4_K_M",
        "MTP/m-Q4_K_M-MTP", "dflash2/m-DFlash2-Q4_K_M", "m-Q4_K_M.imatrix", "imatrix_Q4_K_M"}) {
    SCOPED_TRACE(stem);
    fs::remove_all(options.cache);
    publish_names({stem + ".gguf", "m-IQ2_M.gguf"});
    EXPECT_EQ(content(resolve()), "m-IQ2_M.gguf");
    EXPECT_TRUE(refuses("acme/tiny:Q4_K_M", {stem, "draft head"}));
    EXPECT_EQ(content(resolve("acme/tiny:" + stem)), stem + ".gguf");
    publish_names({stem + ".gguf", "m-Q4_K_M.gguf"});
    EXPECT_EQ(content(resolve("acme/tiny:Q4_K_M")), "m-Q4_K_M.gguf");
  }
}

TEST_F(Resolve, AModelMayHaveSuchAWordInItsOwnName) {
  for (const std::string name : {"m-MTP-Q8_0.gguf", "m-Q8_0-imatrix.gguf", "smtp-m-Q8_0.gguf"}) {
    publish_names({name, "mtp-m-Q8_0.gguf", "imatrix.gguf"});
    EXPECT_EQ(content(resolve()), name);
    EXPECT_EQ(content(resolve("acme/tiny:Q8_0")), name);
  }
  fs::remove_all(options.cache);
  publish_names({"mtp-m-Q8_0.gguf", "imatrix.gguf"});
  EXPECT_TRUE(refuses("acme/tiny", {"holds no model"}));
}

TEST_F(Resolve, ThePlainTypeIsPreferredToAPublishersVariant) {
  publish_names({"m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", "m.i1-Q6_K.gguf", "m.Q6_K.gguf",
                 "m-UD-Q5_K_M.gguf", "m-UD-Q8_0.gguf", "Q8_0/m-Q8_0-00001-of-00002.gguf",
                 "Q8_0/m-Q8_0-00002-of-00002.gguf", "m-UD-F16.gguf", "other-F16.gguf"});
  EXPECT_EQ(content(resolve()), "m-Q4_K_M.gguf");
  EXPECT_EQ(content(resolve("acme/tiny:Q4_K_M")), "m-Q4_K_M.gguf");
  EXPECT_EQ(content(resolve("acme/tiny:UD-Q4_K_M")), "m-UD-Q4_K_M.gguf");
  EXPECT_EQ(content(resolve("acme/tiny:Q6_K")), "m.Q6_K.gguf");
  EXPECT_EQ(content(resolve("acme/tiny:Q5_K_M")), "m-UD-Q5_K_M.gguf");
  EXPECT_EQ(content(resolve("acme/tiny:Q8_0")), "Q8_0/m-Q8_0-00001-of-00002.gguf");
  EXPECT_TRUE(refuses("acme/tiny:F16", {"several"}));
}

TEST_F(Resolve, AWholeNameSettlesATie) {
  publish_names({"m-Q8_0.gguf", "draft-m-Q8_0.gguf", "m-Q4_0.gguf"});
  EXPECT_TRUE(refuses("acme/tiny", {"several"}));
  EXPECT_EQ(content(resolve("acme/tiny:m-Q8_0")), "m-Q8_0.gguf");
}

TEST_F(Resolve, WithoutATagPrefersWhatHearthReads) {
  publish_names({"m-IQ2_M.gguf", "mmproj-Q8_0.gguf", "config.json"});
  EXPECT_EQ(content(resolve()), "m-IQ2_M.gguf");
  Names names = {"m-IQ2_M.gguf", "m-Q4_0_4_4.gguf", "m-Q4_K_XL.gguf"};
  for (const char* better : {"m-f16.gguf", "m-Q2_K.gguf", "m-Q4_0.gguf", "m-Q8_0.gguf",
                             "m-Q5_K_M.gguf", "m-Q4_K_S.gguf", "m.q4_k_m.gguf"}) {
    names.insert(better);
    publish_names(names);
    EXPECT_EQ(content(resolve()), better);
  }
}

TEST_F(Resolve, APowerInferRepositoryGivesOnlyItsGguf) {
  Names names = {"config.json", "activation/activation_0.pt", "m.powerinfer.gguf"};
  publish_names(names);
  EXPECT_EQ(names_in(resolve().parent_path()), Names{"m.powerinfer.gguf"});
  names.insert("m.q4.powerinfer.gguf");
  publish_names(names);
  EXPECT_EQ(content(resolve()), "m.q4.powerinfer.gguf");
  EXPECT_EQ(content(resolve("acme/tiny:m.powerinfer")), "m.powerinfer.gguf");
}

TEST_F(Resolve, ASplitGgufComesWithAllItsParts) {
  publish_names({"Q4_K_M/m-00001-of-00003.gguf", "Q4_K_M/m-00002-of-00003.gguf",
                 "Q4_K_M/m-00003-of-00003.gguf", "m-Q8_0-00001-of-00002.gguf",
                 "m-Q8_0-00002-of-00002.gguf"});
  Names checked;
  options.check_gguf = [&](const RemoteFile& file) { checked.insert(file.name); };
  const fs::path first = resolve();
  EXPECT_EQ(content(first), "Q4_K_M/m-00001-of-00003.gguf");
  EXPECT_EQ(checked, Names{"acme/tiny/Q4_K_M/m-00001-of-00003.gguf"});
  EXPECT_EQ(server.cdn().requests().size(), 3);

  const fs::path last = first.parent_path() / "m-00003-of-00003.gguf";
  EXPECT_EQ(content(last), "Q4_K_M/m-00003-of-00003.gguf");
  fs::remove(last);
  EXPECT_TRUE(is_incomplete_offline());
  EXPECT_EQ(resolve("acme/tiny:q4_k_m"), first);
  EXPECT_TRUE(fs::exists(last));
  EXPECT_EQ(names_in(resolve("acme/tiny:Q8_0").parent_path()),
            (Names{"Q4_K_M", "m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"}));
}

TEST_F(Resolve, AMissingPartIsNamedBeforeAnyDownload) {
  publish_names({"m-Q8_0-00001-of-00003.gguf", "m-Q8_0-00003-of-00003.gguf",
                 "m-Q6_K-00002-of-00002.gguf", "m-F16-00001-of-00002.gguf",
                 "m-F16-00002-of-00003.gguf"});
  EXPECT_TRUE(refuses("acme/tiny:Q8_0", {"lacks m-Q8_0-00002-of-00003.gguf"}));
  EXPECT_TRUE(refuses("acme/tiny:Q6_K", {"lacks m-Q6_K-00001-of-00002.gguf"}));
  EXPECT_TRUE(refuses("acme/tiny:F16", {"several"}));
  EXPECT_TRUE(refuses("acme/tiny:m-F16-00001-of-00002", {"lacks m-F16-00002-of-00002.gguf"}));
  EXPECT_TRUE(server.cdn().requests().empty());
}

TEST_F(Resolve, OfOneModelTheWholeFileOrTheCompleteSetIsTaken) {
  publish_names({"m-Q4_0.gguf", "m-Q4_0-00001-of-00002.gguf", "m-Q4_0-00002-of-00002.gguf",
                 "m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf",
                 "m-Q8_0-00001-of-00003.gguf", "draft-F16.gguf", "m-F16-00001-of-00002.gguf",
                 "m-F16-00002-of-00002.gguf"});
  EXPECT_EQ(content(resolve("acme/tiny:Q4_0")), "m-Q4_0.gguf");
  EXPECT_EQ(content(resolve("acme/tiny:Q8_0")), "m-Q8_0-00001-of-00002.gguf");
  EXPECT_TRUE(refuses("acme/tiny:F16", {"draft-F16.gguf, m-F16-00001-of-00002.gguf"}));
}

TEST_F(Resolve, OlderTokenizerFilesComeOnlyWithoutTokenizerJson) {
  Names names = {"config.json",       "model.safetensors",       "vocab.json",      "merges.txt",
                 "added_tokens.json", "special_tokens_map.json", "tokenizer.model", "tekken.json"};
  publish_names(names);
  const fs::path model = resolve();
  EXPECT_EQ(names_in(model), names);
  fs::remove(model / "added_tokens.json");
  EXPECT_TRUE(is_incomplete_offline());

  names.insert("tokenizer.json");
  publish_names(names);
  EXPECT_EQ(names_in(resolve()), (Names{"config.json", "model.safetensors", "tokenizer.json",
                                        "special_tokens_map.json"}));

  publish_names({"pytorch_model.bin", "vocab.json", "merges.txt"});
  options.tokenizer_only = true;
  EXPECT_EQ(names_in(resolve()), (Names{"vocab.json", "merges.txt"}));
}

TEST_F(Resolve, ACacheWithoutTheSpecialTokensMapServesOfflineAndGainsItOnline) {
  publish_names({"config.json", "model.safetensors", "tokenizer.json", "special_tokens_map.json"});
  const fs::path model = resolve();
  fs::remove(model / "special_tokens_map.json");
  options.offline = true;
  EXPECT_EQ(resolve(), model);
  options.offline = false;
  EXPECT_EQ(content(resolve() / "special_tokens_map.json"), "special_tokens_map.json");
}

TEST_F(Resolve, RepositoriesWithoutUsableWeightsSayWhy) {
  publish_names({"config.json", "pytorch_model.bin"});
  EXPECT_TRUE(refuses(
      "acme/tiny", {"pickled", "python3 -c", "('acme/tiny').save_pretrained('tiny-safetensors')"}));
  publish_names({"params.json", "consolidated.00.pth"});
  EXPECT_TRUE(refuses("acme/tiny", {"pickled", "transformers does not read"}));
  publish_names({"model.safetensors"});
  EXPECT_TRUE(refuses("acme/tiny", {"no config.json"}));
  publish_names({"README.md"});
  EXPECT_TRUE(refuses("acme/tiny", {"holds no model"}));
  EXPECT_TRUE(refuses("acme/tiny:Q8_0", {"no GGUF"}));
  EXPECT_TRUE(server.api().requests("/resolve/").empty());
}

TEST_F(Resolve, NamesFromTheServerStayInsideTheCache) {
  publish_names({"../../../../out.gguf", (folder.path() / "out.gguf").string()});
  EXPECT_TRUE(refuses("acme/tiny", {"holds no model"}));
  server.publish(sharded_model("../../../../2.safetensors"));
  EXPECT_TRUE(refuses("acme/tiny", {"index", "missing"}));
  server.inject("/revision/", 1, [](MockReply& reply) { reply.body = R"({"sha":"../../../x"})"; });
  EXPECT_TRUE(fails_with(ErrorCode::kUnavailable, {"commit id"}, [&] { resolve(); }));
  EXPECT_EQ(names_in(folder.path()), Names{"hub"});
}

TEST_F(Resolve, ACachedModelIsSilentAndNeedsNoHub) {
  server.publish(folder_model());
  const fs::path model = resolve();
  const size_t requests = server.api().requests().size();
  testing::internal::CaptureStderr();
  EXPECT_EQ(resolve(), model);
  server.inject("/", 1, [](MockReply& reply) { reply = {503}; });
  EXPECT_EQ(resolve(), model);
  EXPECT_EQ(server.api().requests().size(), requests + 2);  // One each, with no retry.
  options.offline = true;
  EXPECT_EQ(resolve(), model);
  EXPECT_EQ(server.api().requests().size(), requests + 2);

  options.offline = false;
  options.update_timeout = std::chrono::milliseconds(20);
  options.stall_timeout = std::chrono::hours(1);
  server.inject("/", 1, [](MockReply& reply) { reply = {200, "{}", {}, 0, true}; });
  EXPECT_EQ(resolve(), model);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(Resolve, AnIncompleteSnapshotIsRepairedAndNeverReturned) {
  server.publish(folder_model());
  EXPECT_TRUE(is_incomplete_offline());
  const fs::path model = resolve();
  fs::remove(model / "chat_template.jinja");
  EXPECT_TRUE(is_incomplete_offline());
  EXPECT_EQ(content(resolve() / "chat_template.jinja"), "chat");
  fs::resize_file(model / "model.safetensors", 1);
  EXPECT_TRUE(is_incomplete_offline());
  EXPECT_EQ(content(resolve() / "model.safetensors"), "ones");
}

TEST_F(Resolve, ReadsACacheThatPythonWrote) {
  const std::string commit(40, 'a');
  const fs::path snapshot = repo_folder() / "snapshots" / commit;
  put(repo_folder() / "refs/main", commit);
  for (const auto& [path, bytes] : sharded_model("2.safetensors")) put(snapshot / path, bytes);
  put(snapshot / "tokenizer.json", "");
  EXPECT_TRUE(is_incomplete_offline());
  put(repo_folder() / ".no_exist" / commit / "tokenizer_config.json", "");
  options.offline = true;
  EXPECT_EQ(resolve(), snapshot);
  fs::rename(snapshot / "tokenizer.json", snapshot / "vocab.json");
  EXPECT_TRUE(is_incomplete_offline());
  put(snapshot / "merges.txt", "");
  EXPECT_EQ(resolve(), snapshot);
  fs::remove(snapshot / "2.safetensors");
  EXPECT_TRUE(is_incomplete_offline());

  put(repo_folder() / "trees" / (commit + ".json"),
      R"({"format_version":1,"files":{"m-Q8_0.gguf":{"size":2},"m-Q4_0.gguf":{"size":1}}})");
  put(snapshot / "m-Q4_0.gguf", "4");
  EXPECT_TRUE(is_incomplete_offline());
  EXPECT_EQ(content(resolve("acme/tiny:Q4_0")), "4");
}

TEST_F(Resolve, ASnapshotWithNoListingIsCheckedAgainstTheHubIfItAnswers) {
  server.publish(folder_model());
  const fs::path model = resolve();
  fs::remove_all(repo_folder() / ".hearth");
  fs::remove(model / "chat_template.jinja");
  server.inject("/tree/", options.retries + 1, [](MockReply& reply) { reply = {0}; });
  EXPECT_EQ(resolve(), model);
  EXPECT_EQ(content(resolve() / "chat_template.jinja"), "chat");
}

TEST_F(Resolve, ANewRevisionReusesBlobsAndAFailedOneKeepsTheOld) {
  MockHub::Files files = folder_model();
  const std::string first = server.publish(files);
  resolve();
  files["tokenizer.json"] = "more tokens";
  const std::string second = server.publish(files);
  server.inject("/small/", options.retries + 1, [](MockReply& reply) { reply = {500}; });
  EXPECT_EQ(resolve().filename(), first);
  EXPECT_EQ(content(repo_folder() / "refs/main"), first);
  EXPECT_EQ(resolve().filename(), second);
  EXPECT_EQ(server.cdn().requests().size(), 1);
}

TEST_F(Resolve, AnOlderSnapshotServesOfflineAfterMainMoves) {
  publish_names({"m-Q8_0.gguf", "m-Q4_0.gguf"});
  const fs::path older = resolve("acme/tiny:Q8_0");
  publish_names({"m-Q8_0.gguf", "m-Q4_0.gguf", "README.md"});
  resolve("acme/tiny:Q4_0");
  options.offline = true;
  EXPECT_EQ(resolve("acme/tiny:Q8_0"), older);
}

TEST_F(Resolve, RefusalsAreBadInputAndNotRetried) {
  publish_names({"m.gguf"});
  EXPECT_TRUE(refuses("acme/other", {"acme/other", "not found", "private", "set HF_TOKEN"}));
  EXPECT_EQ(server.api().requests().size(), 1);
  EXPECT_FALSE(fs::exists(options.cache));
  options.token = "hf_example";
  server.inject("/revision/", 1, [](MockReply& reply) { reply = {404}; });
  EXPECT_TRUE(refuses("acme/tiny", {"not found", "HF_TOKEN is valid"}));
  server.inject("/revision/", 1, [](MockReply& reply) { reply = {403}; });
  EXPECT_TRUE(refuses("acme/tiny", {"denies access"}));
  server.inject("/resolve/", 1, [](MockReply& reply) {
    reply = {403, "", {{"X-Error-Code", "GatedRepo"}}};
  });
  EXPECT_TRUE(refuses("acme/tiny", {"gated", "accept its terms"}));
  EXPECT_EQ(names_in(repo_folder() / "blobs"), Names{});
}

TEST_F(Resolve, ARefusalQuotesTheHubWithNothingThatSteersATerminal) {
  publish_names({"m.gguf"});
  const std::string message = "Ask\x1b[2J\xc2\x9bus\xff" + std::string(1000, '.') + "END";
  for (const int status : {401, 402, 403, 404, 410, 451}) {
    for (const char* code : {"", "GatedRepo", "EntryNotFound"}) {
      server.inject("/revision/", 1, [=](MockReply& reply) {
        reply = {status, "", {{"X-Error-Message", message}, {"X-Error-Code", code}}};
      });
      EXPECT_TRUE(refuses("acme/tiny", {"(Ask [2J us?...", "...)"})) << status << code;
    }
  }
}

TEST_F(Resolve, ARejectedTokenIsBlamedIfTheModelNeedsOne) {
  publish_names({"m.gguf"});
  options.token = "hf_example";
  const auto expired = [](MockReply& reply) {
    reply = {401, "", {{"X-Error-Message", "It is expired"}, {"X-Error-Code", "RepoNotFound"}}};
  };
  server.inject("/revision/", 1, expired);
  EXPECT_TRUE(refuses("acme/other", {"rejects your token (It is expired)", "HF_TOKEN"}));
  server.inject("/revision/", 1, expired);
  server.inject("/resolve/", 1, [](MockReply& reply) {
    reply = {401, "", {{"X-Error-Code", "GatedRepo"}}};
  });
  EXPECT_TRUE(refuses("acme/tiny", {"rejects your token (It is expired)", "gated"}));
}

TEST_F(Resolve, BadSettingsAreNamed) {
  publish_names({"m.gguf"});
  const HubOptions good = options;
  options.cache.clear();
  EXPECT_TRUE(refuses("acme/tiny", {"HF_HOME"}));
  put(folder.path() / "file", "");
  options.cache = folder.path() / "file";
  EXPECT_TRUE(refuses("acme/tiny", {"cannot write", "HF_HOME"}));
  options = good;
  options.token = "two\r\nlines";
  EXPECT_TRUE(refuses("acme/tiny", {"HF_TOKEN"}));
  options = good;
  options.endpoint = "file://" + folder.path().string();
  EXPECT_TRUE(refuses("acme/tiny", {"HF_ENDPOINT"}));
}

}  // namespace
}  // namespace hearth
