#include "gpu_worker/layers/mtp_join.h"

namespace hearth {

MtpJoin::MtpJoin(const Model& model, Device& host, const WeightSource& source)
    : model_(model),
      host_(host),
      embedding_norm_(NormWeights::load(model.mtp.value().embedding_norm, host)),
      hidden_norm_(NormWeights::load(model.mtp.value().hidden_norm, host)),
      matrix_(source.loader.load_rows(model.mtp.value().join, source.memory)) {}

void MtpJoin::stage(const StepInputs& inputs, std::span<const float> hidden,
                    const Workspace& space) const {
  const size_t width = model_.width;
  float* out = space.joined.staged().data();
  for (size_t at = 0; at < inputs.tokens() * width; at += width) {
    host_.normalize({&inputs.embeddings[at], nullptr, embedding_norm_.gain, model_.norm_epsilon, 1,
                     width, out + 2 * at});
    host_.normalize({&hidden[at], nullptr, hidden_norm_.gain, model_.norm_epsilon, 1, width,
                     out + 2 * at + width});
  }
  host_.synchronize();
}

void MtpJoin::queue(const StepContext& step) const {
  step.space.joined.upload(step.device, step.tokens() * matrix_.columns);
  step.device.multiply({.in = step.space.joined.address(),
                        .tokens = step.tokens(),
                        .products = {{{matrix_, step.residual()}}}});
}

}  // namespace hearth
