#include "gpu_worker/layer_pass.h"

namespace hearth {

void LayerPass::normalize(const NormWeights& norm, const float* in, float* out, bool add) const {
  device.normalize(
      {in, nullptr, norm.gain, model.norm_epsilon, tokens, model.width, out, norm.bias, add});
}

void LayerPass::normalize_heads(const NormWeights& norm, float* values, size_t heads) const {
  if (norm.gain == nullptr) return;
  device.normalize({values, nullptr, norm.gain, model.norm_epsilon, tokens * heads,
                    std::get<AttentionSpec>(spec.mixer).shape.head_width, values});
}

// Adds to `out` if that is the residual.
void LayerPass::attend_to(const float* in, float* out) const {
  const AttentionSpec& attention = std::get<AttentionSpec>(spec.mixer);
  const AttentionShape& shape = attention.shape;
  device.multiply({.in = in,
                   .tokens = tokens,
                   .count = 3,
                   .products = {weights.query.into(space.queries), weights.key.into(space.keys),
                                weights.value.into(space.values)}});
  normalize_heads(weights.query_norm, space.queries, shape.heads);
  normalize_heads(weights.key_norm, space.keys, shape.kv_heads);
  device.attend(
      {.shape = shape,
       .rope_pairs = attention.rope_pairs,
       .tokens = tokens,
       .places = space.places.address(),
       .pages = space.pages.address(),
       .rotations = space.rotations.address() + attention.rope * tokens * shape.head_width,
       .queries = space.queries,
       .keys = space.keys,
       .values = space.values,
       .cache = weights.kv_cache,
       .out = space.attended,
       .unpaired = shape.head_width - model.ropes[attention.rope].width,
       .window = attention.window,
       .score_factor = attention.score_factor,
       .kv_type = weights.kv_type});
  device.multiply({.in = space.attended,
                   .tokens = tokens,
                   .products = {weights.attention_output.into(out)},
                   .accumulate = out == residual()});
}

void LayerPass::attend() const {
  switch (spec.wiring) {
    case Wiring::kPreNorm:
      normalize(weights.attention_norm, residual(), space.normed);
      attend_to(space.normed, residual());
      return normalize(weights.ffn_norm, residual(), space.normed);
    case Wiring::kSandwich:
      normalize(weights.attention_norm, residual(), space.normed);
      attend_to(space.normed, space.branch);
      normalize(weights.attention_output_norm, space.branch, residual(), true);
      device.clear(space.branch, tokens * model.width);
      return normalize(weights.ffn_norm, residual(), space.normed);
    case Wiring::kParallel: {
      const bool shared = weights.attention_norm.gain == nullptr;
      normalize(shared ? weights.ffn_norm : weights.attention_norm, residual(), space.normed);
      attend_to(space.normed, space.branch);
      if (!shared) normalize(weights.ffn_norm, residual(), space.normed);
      return;
    }
    case Wiring::kPostNorm:
      attend_to(residual(), residual());
      normalize(weights.attention_norm, residual(), space.normed);
      return normalize({}, space.normed, residual());
  }
}

void LayerPass::predict(size_t scored_tokens) const {
  device.multiply({.in = weights.rectified ? residual() : space.normed,
                   .tokens = scored_tokens,
                   .products = {weights.reduce.into(space.queries)}});
  if (weights.rectified) device.rectify(space.queries, scored_tokens * weights.reduce.matrix.rows);
  device.multiply({.in = space.queries,
                   .tokens = scored_tokens,
                   .products = {weights.expand.into(space.scores)}});
}

float* LayerPass::ffn_sums() const { return spec.has_branch() ? space.branch : residual(); }

void LayerPass::finish() const {
  if (weights.down_bias != nullptr) {
    device.add_bias({weights.down_bias, tokens, model.width, ffn_sums()});
  }
  switch (spec.wiring) {
    case Wiring::kPreNorm: return;
    case Wiring::kSandwich:
      return normalize(weights.ffn_output_norm, space.branch, residual(), true);
    case Wiring::kParallel:
      return device.add_bias({space.branch, 1, tokens * model.width, residual()});
    case Wiring::kPostNorm: return normalize(weights.ffn_norm, residual(), residual());
  }
}

}  // namespace hearth
