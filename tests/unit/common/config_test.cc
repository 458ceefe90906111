#include <gtest/gtest.h>

#include "common/model/gguf_config.h"
#include "tests/support/expect_error.h"

// Published models that are too large to generate, by their headers alone.
namespace hearth {
namespace {

Gguf header_of(const std::string& architecture, int64_t layers, int64_t width) {
  Gguf gguf{{{"general.architecture", architecture}}};
  for (const auto& [key, value] :
       std::map<std::string, Gguf::Value>{{"block_count", layers},
                                          {"embedding_length", width},
                                          {"feed_forward_length", 4 * width},
                                          {"attention.head_count", int64_t{32}},
                                          {"context_length", int64_t{2048}},
                                          {"attention.layer_norm_epsilon", 1e-5},
                                          {"attention.layer_norm_rms_epsilon", 1e-5}}) {
    gguf.metadata[fmt::format("{}.{}", architecture, key)] = value;
  }
  return gguf;
}

TEST(GgufConfig, Falcon11bGetsTheRopeBaseThatItsConverterDrops) {
  EXPECT_EQ(read_gguf_config(header_of("falcon", 60, 4096)).rope.base, 500042);
  EXPECT_EQ(read_gguf_config(header_of("falcon", 60, 8192)).rope.base, 10000);
}

TEST(GgufConfig, Gemma3WithoutItsRopeBaseIsRefused) {
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"gemma3.rope.freq_base"},
                         [] { read_gguf_config(header_of("gemma3", 26, 1152)); }));
}

TEST(GgufConfig, YarnDoesNotStretchLearnedPositions) {
  Gguf gguf = header_of("gpt2", 1, 1024);
  gguf.metadata["gpt2.rope.scaling.type"] = std::string("yarn");
  gguf.metadata["gpt2.rope.scaling.factor"] = 4.0;
  ModelConfig config = read_gguf_config(gguf);
  config.vocabulary = 1;
  const auto any_tensor = [](const std::string& /*name*/, TensorShape shape) {
    return Tensor{.rows = shape.rows, .columns = shape.columns};
  };
  EXPECT_EQ(assemble_model(config, any_tensor).context_limit, 2048);
}

TEST(GgufHeader, AHugeListInAHugeFileIsRefusedUnread) {
  using namespace std::string_literals;
  // No tensors, and one key with an empty name: a list of 2^27 bytes.
  const std::string start = "GGUF\3\0\0\0"s + std::string(8, '\0') + '\1' + std::string(15, '\0') +
                            "\x09\0\0\0\0\0\0\0\0\0\0\x08\0\0\0\0"s;
  const auto read = [&](uint64_t offset, std::span<std::byte> out) {
    EXPECT_EQ(offset, 0);
    std::ranges::copy(std::as_bytes(std::span(start)), out.begin());
  };
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"134217728 items"},
                         [&] { read_gguf("model", uint64_t{1} << 32, read); }));
}

TEST(FolderConfig, MinistralsWindowCoversTheListedLayers) {
  const TemporaryFolder folder;
  write_file_atomically(folder.path() / "config.json", R"({
    "model_type": "mistral", "num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 64,
    "num_attention_heads": 2, "vocab_size": 8, "sliding_window": 100,
    "layer_types": ["full_attention", "sliding_attention"]})");
  const WindowRule window = read_folder_config(folder.path() / "config.json").window;
  EXPECT_FALSE(window.covers(0));
  EXPECT_TRUE(window.covers(1));
}

}  // namespace
}  // namespace hearth
