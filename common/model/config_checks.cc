#include <algorithm>
#include <cmath>

#include "common/base/error.h"
#include "common/model/architecture.h"

namespace hearth {
namespace {

// The upper bounds are far above any real model's, and keep every product of sizes in range.
struct SizeCheck {
  void operator()(std::string_view what, int64_t value, int64_t most, int64_t step = 1) const {
    if (value < 1 || value > most) {
      bad_input("{}: the {} is {}, outside 1 to {}", config.origin, what, value, most);
    }
    if (value % step != 0) {
      bad_input("{}: the {} is {}; only multiples of {} are supported", config.origin, what, value,
                step);
    }
  }

  const ModelConfig& config;
};

void check_layer_set(const ModelConfig& config, std::string_view what, const LayerSet& set) {
  if (set.but_every != 0) SizeCheck{config}(what, set.but_every, 1 << 30);
  if (set.listed.empty() || std::ssize(set.listed) == config.layers) return;
  bad_input("{}: it gives the types of {} layers, but has {}", config.origin, set.listed.size(),
            config.layers);
}

void check_heads(const ModelConfig& config, HeadSizes sizes) {
  const SizeCheck check{config};
  check("KV head count", sizes.kv_heads, 1024);
  check("head count", config.heads, 1024, sizes.kv_heads);
  check("head width", sizes.width, AttentionShape::kMaxHeadWidth,
        config.family.query_norm.empty() ? 2 : 4);
  check("width of all heads", config.heads * sizes.width, 1 << 16, kGroup);
}

void check_delta_net(const ModelConfig& config, const DeltaNetRule& rule) {
  const SizeCheck check{config};
  check("delta net's count of key heads", rule.key_heads, 512);
  check("delta net's count of value heads", rule.value_heads, 512, rule.key_heads);
  check("delta net's key width", rule.key_width, DeltaNetShape::kMaxHeadWidth, kGroup);
  check("delta net's value width", rule.value_width, DeltaNetShape::kMaxHeadWidth, kGroup);
  check("length of the delta net's convolution", rule.taps, DeltaNetShape::kMaxTaps);
  check_layer_set(config, "distance between layers of attention", rule.layers);
}

}  // namespace

void refuse_layer_inputs(const ModelConfig& config) {
  bad_input(
      "{}: Gemma 4 E2B and E4B are not supported, for their embeddings in each layer and their "
      "shared KV cache; the larger Gemma 4 models are",
      config.origin);
}

void check_config(const ModelConfig& config) {
  const Family& family = config.family;
  const SizeCheck check{config};
  check("layer count", config.layers, 1024);
  check("embedding width", config.width, 1 << 16, kGroup);
  const ExpertRule& experts = config.experts;
  if (experts.count != 0) {
    check("expert count", experts.count, Routing::kMaxExperts);
    check("count of experts for each token", experts.picks,
          std::min<int64_t>(experts.count, Routing::kMaxPicks));
    check("width of an expert", experts.neurons, 1 << 20, kGroup);
    if (experts.shared_neurons != 0 || !family.experts_norm.empty())
      check("width of the shared expert", experts.shared_neurons, 1 << 20, kGroup);
    check("distance between layers of experts", experts.every, 1024);
    if (!(std::abs(family.routing.scale) <= 1e4) || family.activation.on_both) {
      bad_input("{}: the scale or the activation of its experts is not usable", config.origin);
    }
  }
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    if (experts.covers(layer)) continue;
    check("feed-forward width", config.neurons, 1 << 20, kGroup);
    if (family.activation.curve == Activation::kClampedSilu)
      bad_input("{}: layer {} must have experts", config.origin, layer);
  }
  check_heads(config, {config.kv_heads, config.head_width});
  if (config.window_heads) check_heads(config, *config.window_heads);
  if (config.delta_net) check_delta_net(config, *config.delta_net);
  check("vocabulary size", config.vocabulary, 1 << 22);
  check("context length", config.context_limit, 1 << 30);
  if (!(config.norm_epsilon >= 0 && config.norm_epsilon < 1)) {
    bad_input("{}: the norm epsilon is {}, outside 0 to 1", config.origin, config.norm_epsilon);
  }
  if (config.embedding_width)
    check("word embedding width", *config.embedding_width, 1 << 16, kGroup);
  if (config.score_width && !(*config.score_width >= 1e-3 && *config.score_width <= 1e9)) {
    bad_input("{}: the scale of attention scores is not usable", config.origin);
  }
  if (!(std::abs(family.activation.threshold) <= 1e9)) {
    bad_input("{}: the activation's threshold is not usable", config.origin);
  }
  if (!(config.logit_cap == 0 || (config.logit_cap >= 1e-3 && config.logit_cap <= 1e9))) {
    bad_input("{}: the cap on logits is {}, which is not usable", config.origin, config.logit_cap);
  }
  for (const double scale : {config.embedding_scale, config.branch_scale, config.logit_divisor}) {
    if (scale >= 1e-4 && scale <= 1e4) continue;
    bad_input("{}: a scale of the embedding, residual or logits is {}, which is not usable",
              config.origin, scale);
  }
  const WindowRule& window = config.window;
  if (window.size != 0) check("sliding window", window.size, INT64_MAX);
  check_layer_set(config, "sliding window pattern", {window.full_every, window.listed});
  check_layer_set(config, "distance between layers with no RoPE", config.rotated);
  if (const double span = config.rope.original_context;
      config.query_growth != 0 &&
      !(std::abs(config.query_growth) <= 1e3 && span >= 1 && span <= 0x1p30)) {
    bad_input("{}: the growth of queries with their position is not usable", config.origin);
  }
  if (family.positions.empty()) config.rope.check(config.origin, config.head_width);
  if (config.window_rope)
    config.window_rope->check(config.origin,
                              config.window_heads ? config.window_heads->width : config.head_width);
}

}  // namespace hearth
