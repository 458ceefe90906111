#include <array>

#include "common/base/ascii.h"
#include "common/base/error.h"
#include "common/model/architecture.h"

namespace hearth {
namespace {

struct Shape {
  std::string_view name;
  int64_t layers, width, neurons, heads, kv_heads, vocabulary;
  int64_t head_width = width / heads;
  int64_t experts = 0;  // With `neurons` each.
  int64_t picks = 0;
};

// Those of TinyLlama, Llama 2, (8b) Llama 3, OPT, and Qwen3-30B-A3B.
constexpr auto kShapes = std::to_array<Shape>({
    {"tiny", 3, 288, 736, 6, 2, 500},
    {"1b", 22, 2048, 5632, 32, 4, 32000},
    {"7b", 32, 4096, 11008, 32, 32, 32000},
    {"8b", 32, 4096, 14336, 32, 8, 128256},
    {"13b", 40, 5120, 13824, 40, 40, 32000},
    {"70b", 80, 8192, 28672, 64, 8, 32000},
    {"opt-6.7b", 32, 4096, 16384, 32, 32, 50272},
    {"opt-30b", 48, 7168, 28672, 56, 56, 50272},
    {"opt-175b", 96, 12288, 49152, 96, 96, 50272},
    {"tiny-moe", 3, 288, 96, 6, 2, 500, 48, 12, 3},
    {"30b-a3b", 48, 2048, 768, 32, 4, 151936, 128, 128, 8},
});

const Shape& shape_named(std::string_view typed) {
  std::string name = lower_case(typed);
  if (name.starts_with("llama") && name.find('-') != std::string::npos) {
    name.erase(0, name.rfind('-') + 1);
  }
  std::string known;
  for (const Shape& shape : kShapes) {
    if (shape.name == name) return shape;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", shape.name);
  }
  bad_input("there is no synthetic shape '{}'; choose one of {}", typed, known);
}

}  // namespace

Model make_synthetic_model(std::string_view shape_name, WeightType type) {
  const Shape& shape = shape_named(shape_name);
  const bool opt = shape.name.starts_with("opt");
  const std::string architecture = opt ? "opt" : shape.experts > 0 ? "qwen3_moe" : "llama";
  const FileFormat format = architecture == "llama" ? FileFormat::kGguf : FileFormat::kHuggingFace;
  const ModelConfig config{.origin = std::string(shape_name),
                           .architecture = architecture,
                           .family = find_family(architecture, format, shape.name),
                           .layers = shape.layers,
                           .width = shape.width,
                           .neurons = shape.neurons,
                           .heads = shape.heads,
                           .kv_heads = shape.kv_heads,
                           .head_width = shape.head_width,
                           .vocabulary = shape.vocabulary,
                           .context_limit = opt ? 2048 : 32768,
                           .norm_epsilon = 1e-5,
                           .rope = {10000, static_cast<size_t>(shape.head_width)},
                           .experts = {shape.experts, shape.picks, shape.neurons},
                           .tied_embedding = opt};
  uint64_t seed = 0;
  return assemble_model(config, [&](const std::string& /*name*/, TensorShape wanted) {
    return Tensor{.offset = ++seed,
                  .type = wanted.rows == 1 ? WeightType::kF32 : type,
                  .rows = wanted.rows,
                  .columns = wanted.columns};
  });
}

}  // namespace hearth
