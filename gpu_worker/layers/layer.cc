#include "gpu_worker/layers/layer.h"

namespace hearth {
namespace {

Layer::Mixer load_mixer(const AttentionSpec& spec, const Model& model, const WeightSource& source) {
  return Attention(spec, model, source);
}

Layer::Mixer load_mixer(const DeltaNetSpec& spec, const Model& model, const WeightSource& source) {
  return DeltaNet(spec, model, source);
}

Layer::FeedForward load_feed_forward(const FfnSpec& spec, const Model& /*model*/,
                                     const NeuronOrder& order, const WeightSource& source) {
  return DenseFfn(spec, order, source);
}

Layer::FeedForward load_feed_forward(const ExpertsSpec& spec, const Model& model,
                                     const NeuronOrder& /*order*/, const WeightSource& source) {
  return Experts(spec, model, source);
}

}  // namespace

Layer::Layer(const LayerSpec& spec, const Model& model, const NeuronOrder& order,
             const WeightSource& source)
    : spec_(spec),
      model_(model),
      mixer_(std::visit([&](const auto& part) { return load_mixer(part, model, source); },
                        spec.mixer)),
      feed_forward_(std::visit(
          [&](const auto& part) { return load_feed_forward(part, model, order, source); },
          spec.feed_forward)),
      mixer_norm_(NormWeights::load(spec.norms.mixer, source.memory)),
      ffn_norm_(NormWeights::load(spec.norms.ffn, source.memory)),
      mixer_output_norm_(NormWeights::load(spec.norms.mixer_output, source.memory)),
      ffn_output_norm_(NormWeights::load(spec.norms.ffn_output, source.memory)),
      output_scale_(load_vector(spec.output_scale, source.memory)) {}

void Layer::queue(const StepContext& step, const LayerState& state,
                  const GpuInstruction& instruction) const {
  float* sums = ffn_sums(step);
  float* kept = step.space.queries;
  const auto mean = [&] {
    if (state.cold_mean == nullptr)
      fail(ErrorCode::kInternal, "layer {} keeps no mean", instruction.layer);
    return state.cold_mean;
  };
  switch (instruction.operation) {
    case GpuOperation::kMix: return begin(step, state);
    case GpuOperation::kEndLayer: return end(step);
    case GpuOperation::kKeepHot: return normalize(step, {}, sums, kept);
    case GpuOperation::kLearnCold:
      return step.device.track_mean(
          {kept, sums, step.space.places.address(), step.tokens(), model_.width, mean()});
    case GpuOperation::kGuessCold:
      return step.device.add_bias({mean(), step.tokens(), model_.width, sums});
    default:
      std::visit([&](const auto& part) { part.queue(step, instruction, sums); }, feed_forward_);
  }
}

size_t Layer::mixer_weight_bytes() const {
  return std::visit([](const auto& mixer) { return mixer.weight_bytes(); }, mixer_);
}

size_t Layer::state_bytes(const StepInputs& inputs, const LayerState& state) const {
  return std::visit([&](const auto& mixer) { return mixer.state_bytes(inputs, state); }, mixer_);
}

void Layer::normalize(const StepContext& step, const NormWeights& norm, const float* in, float* out,
                      bool add, const float* factor) const {
  step.device.normalize({in, nullptr, norm.gain, model_.norm_epsilon, step.tokens(), model_.width,
                         out, norm.bias, add, factor});
}

float* Layer::ffn_sums(const StepContext& step) const {
  return spec_.has_branch() ? step.space.branch : step.residual();
}

// It leaves the feed-forward part's input in Workspace::normed.
void Layer::begin(const StepContext& step, const LayerState& state) const {
  const auto mix = [&](const float* in, float* out) {
    std::visit([&](const auto& mixer) { mixer.mix(step, state, in, out); }, mixer_);
  };
  float* residual = step.residual();
  float* normed = step.space.normed;
  float* branch = step.space.branch;
  switch (spec_.wiring) {
    case Wiring::kPreNorm:
      normalize(step, mixer_norm_, residual, normed);
      mix(normed, residual);
      return normalize(step, ffn_norm_, residual, normed);
    case Wiring::kSandwich:
      normalize(step, mixer_norm_, residual, normed);
      mix(normed, branch);
      normalize(step, mixer_output_norm_, branch, residual, true);
      step.device.clear(branch, step.tokens() * model_.width);
      return normalize(step, ffn_norm_, residual, normed);
    case Wiring::kParallel: {
      const bool shared = mixer_norm_.gain == nullptr;
      normalize(step, shared ? ffn_norm_ : mixer_norm_, residual, normed);
      mix(normed, branch);
      if (!shared) normalize(step, ffn_norm_, residual, normed);
      return;
    }
    case Wiring::kPostNorm:
      mix(residual, residual);
      normalize(step, mixer_norm_, residual, normed);
      return normalize(step, {}, normed, residual);
  }
}

// It leaves the layer's output in the residual.
void Layer::end(const StepContext& step) const {
  std::visit([&](const auto& part) { part.finish(step, ffn_sums(step)); }, feed_forward_);
  float* residual = step.residual();
  switch (spec_.wiring) {
    case Wiring::kPreNorm: return;
    case Wiring::kSandwich:
      return normalize(step, ffn_output_norm_, step.space.branch, residual, true, output_scale_);
    case Wiring::kParallel:
      return step.device.add_bias({step.space.branch, 1, step.tokens() * model_.width, residual});
    case Wiring::kPostNorm: return normalize(step, ffn_norm_, residual, residual);
  }
}

}  // namespace hearth
