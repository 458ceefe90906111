#include "gpu_worker/layers/attention.h"

namespace hearth {

Attention::Attention(const AttentionSpec& spec, const Model& model, const WeightSource& source)
    : spec_(spec),
      model_(model),
      query_(LinearWeights::load(spec.query, spec.query_bias, source)),
      key_(LinearWeights::load(spec.key, spec.key_bias, source)),
      value_(LinearWeights::load(spec.value, spec.value_bias, source)),
      output_(LinearWeights::load(spec.output, spec.output_bias, source)),
      query_norm_(NormWeights::load(spec.query_norm, source.memory)),
      key_norm_(NormWeights::load(spec.key_norm, source.memory)) {}

void Attention::normalize_heads(const StepContext& step, const NormWeights& norm, float* values,
                                size_t heads) const {
  if (norm.gain == nullptr) return;
  step.device.normalize({values, nullptr, norm.gain, model_.norm_epsilon, step.tokens() * heads,
                         spec_.shape.head_width, values});
}

void Attention::mix(const StepContext& step, const LayerState& state, const float* in,
                    float* out) const {
  const Workspace& space = step.space;
  const AttentionShape& shape = spec_.shape;
  const size_t tokens = step.tokens();
  step.device.multiply(
      {.in = in,
       .tokens = tokens,
       .count = 3,
       .products = {query_.into(space.queries), key_.into(space.keys), value_.into(space.values)}});
  normalize_heads(step, query_norm_, space.queries, shape.heads);
  normalize_heads(step, key_norm_, space.keys, shape.kv_heads);
  step.device.attend(
      {.shape = shape,
       .rope_pairs = spec_.rope_pairs,
       .tokens = tokens,
       .places = space.places.address(),
       .pages = space.pages.address(),
       .rotations = space.rotations.address() + step.inputs.first_rotation(spec_.rope),
       .queries = space.queries,
       .keys = space.keys,
       .values = space.values,
       .cache = state.pages,
       .out = space.attended,
       .unpaired = shape.head_width - model_.ropes[spec_.rope].width,
       .window = spec_.window,
       .score_factor = spec_.score_factor,
       .kv_type = state.kv_type});
  step.device.multiply({.in = space.attended,
                        .tokens = tokens,
                        .products = {output_.into(out)},
                        .accumulate = out == step.residual()});
}

size_t Attention::weight_bytes() const {
  return query_.matrix.bytes() + key_.matrix.bytes() + value_.matrix.bytes() +
         output_.matrix.bytes();
}

size_t Attention::state_bytes(const StepInputs& inputs, const LayerState& state) const {
  return kv_token_bytes(spec_.shape, state.kv_type) * inputs.seen_tokens(spec_.window);
}

}  // namespace hearth
