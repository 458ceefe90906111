#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/function_ref.h"
#include "common/model/families.h"

// What the file formats share: each reads a ModelConfig, and offers its tensors by name.
namespace hearth {

// Which layers attend within a sliding window.
struct WindowRule {
  int64_t size = 0;          // 0 for none.
  int64_t first_layer = 0;   // Those from this on,
  int64_t full_every = 0;    // but for the last of each so many.
  std::vector<bool> listed;  // If not empty, it has an entry per layer and replaces those two.

  bool covers(int64_t layer) const {
    if (size == 0 || !listed.empty()) return size > 0 && listed[layer];
    return layer >= first_layer && (full_every == 0 || (layer + 1) % full_every != 0);
  }
};

// Some of a model's layers.
struct LayerSet {
  int64_t but_every = 0;     // All but the last of each so many, or with 0, all.
  std::vector<bool> listed;  // If not empty, it has an entry per layer and replaces that.

  bool covers(int64_t layer) const {
    return listed.empty() ? but_every == 0 || (layer + 1) % but_every != 0 : listed[layer];
  }
};

// The layers that have a gated delta net in place of attention.
struct DeltaNetRule {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_width = 0;
  int64_t value_width = 0;
  int64_t taps = 0;
  LayerSet layers;
};

struct HeadSizes {
  int64_t kv_heads = 0;
  int64_t width = 0;

  bool operator==(const HeadSizes&) const = default;
};

// The layers that have experts in place of one FFN.
struct ExpertRule {
  int64_t count = 0;  // In each of them; 0 for none.
  int64_t picks = 0;
  int64_t neurons = 0;
  int64_t shared_neurons = 0;
  int64_t first_layer = 0;     // Those from this on,
  int64_t every = 1;           // and of them the last of each so many,
  std::vector<int64_t> dense;  // unless they are listed here.

  bool covers(int64_t layer) const {
    return count != 0 && layer >= first_layer && (layer + 1) % every == 0 &&
           std::ranges::find(dense, layer) == dense.end();
  }
};

// A model's numbers as its file states them, not yet checked.
struct ModelConfig {
  std::string origin;  // Where they were read, for errors.
  std::string architecture;
  Family family;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t neurons = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_width = 0;
  int64_t vocabulary = 0;
  int64_t context_limit = 0;
  double norm_epsilon = 0;
  Rope rope;                              // Not used with learned positions.
  std::optional<Rope> window_rope;        // For the layers with a window, if theirs differs.
  std::optional<HeadSizes> window_heads;  // The same. They come with such a RoPE.
  WindowRule window;
  LayerSet rotated;         // The other layers' attention knows no positions.
  double query_growth = 0;  // QueryGrowth::rate, over RoPE's original context.
  std::optional<DeltaNetRule> delta_net;
  ExpertRule experts;
  int64_t draft_layers = 0;                // They follow `layers`, and only predict further tokens.
  std::optional<int64_t> embedding_width;  // With the family's projections.
  std::optional<double> score_width;  // If not the head's, the width that scores are scaled for.
  bool tied_embedding = false;
  bool scores_shrink_by_layer = false;  // They are divided by the layer's number, from 1.
  bool dynamic_rope = false;
  double logit_cap = 0;
  double embedding_scale = 1;
  double branch_scale = 1;  // Of what each mixer and FFN adds to the residual.
  double logit_divisor = 1;
  std::string weights_file;  // A folder's, if it does not have the usual name.
};

// Whether this names one of the published ReLU models whose files may not record their activation.
bool names_relu_model(std::string_view name);

// Nothing unless it is one, such as 30.0.
std::optional<int64_t> whole_number(double value);

// For the small Gemma 4 models, which have these.
[[noreturn]] void refuse_layer_inputs(const ModelConfig& config);

// Throws bad input for what Hearth does not run.
void check_config(const ModelConfig& config);

using TakeTensor = FunctionRef<Tensor(const std::string& name, TensorShape shape)>;
using HasTensor = FunctionRef<bool(const std::string& name)>;

bool is_of_draft_layer(const ModelConfig& config, std::string_view tensor_name);

// Checks `config`, and takes each tensor that it calls for. `has` is asked about optional ones.
Model assemble_model(
    const ModelConfig& config, TakeTensor take,
    HasTensor has = [](const std::string& /*name*/) { return true; });

ModelConfig read_folder_config(const std::filesystem::path& config_json);

Model open_gguf_model(const std::filesystem::path& file);
Model open_folder_model(const std::filesystem::path& folder);
Model make_synthetic_model(std::string_view shape, WeightType type);

}  // namespace hearth
