#include "gpu_worker/forward_pass.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "common/base/clock.h"

namespace hearth {
namespace {

Workspace make_workspace(Device& device, const Model& model, std::span<const LayerOrder> orders,
                         const StepLimits& limits) {
  size_t scored_neurons = 0;
  for (const LayerOrder& order : orders) {
    scored_neurons = std::max(scored_neurons, order.profile.predictor.expand.rows);
  }
  return Workspace::on(device, step_buffers(model, limits, scored_neurons));
}

}  // namespace

ForwardPass::ForwardPass(const Model& model, size_t context_length, const StepLimits& limits,
                         std::span<const LayerOrder> orders, const DeviceChoice& devices,
                         WeightLoader& loader, const SharedMemory& memory, const LinkLayout& layout)
    : model_(model),
      memory_(memory),
      channel_(memory, layout),
      host_{devices.host, make_workspace(devices.host, model, orders, limits)},
      first_gpu_layer_(devices.first_gpu_layer),
      marks_(layout.max_instructions()),
      inputs_(model, context_length, layout.shape, loader, devices.host) {
  for (const ColdLayout& cold : layout.cold) cold_.emplace_back(memory, cold, layout.shape);
  devices.host.share(memory.bytes());
  if (devices.gpu != nullptr) {
    devices.gpu->share(memory.bytes());
    gpu_.emplace(DeviceContext{*devices.gpu, make_workspace(*devices.gpu, model, orders, limits)});
    if (devices.head_on_gpu) head_context_ = &*gpu_;
  }
  for (size_t i = 0; i < model.layers.size(); ++i) {
    layers_.push_back(
        load_layer(model.layers[i], orders[i], limits, loader, context_of_layer(i).device));
  }
  TableMemory head(head_context_->device, head_buffers(model));
  output_norm_ = load_norm(model.output_norm, head);
  project_out_ = loader.load_rows(model.project_out, head);
  output_head_ = !model.output && head_context_ == &host_
                     ? inputs_.embedding()
                     : loader.load_rows(model.output_head(), head);
  if (model.output_bias.present()) output_bias_ = read_floats(model.output_bias);
}

// Few models have either of these, so no device has an operation for them.
void ForwardPass::finish_logits(std::span<float> logits) const {
  if (!output_bias_.empty()) {
    for (size_t i = 0; i < logits.size(); ++i) logits[i] += output_bias_[i % output_bias_.size()];
  }
  if (const float cap = model_.logit_cap; cap != 0) {
    for (float& logit : logits) logit = cap * std::tanh(logit / cap);
  }
}

ForwardPass::DeviceContext& ForwardPass::context_of(const GpuInstruction& instruction) {
  if (instruction.layer >= layers_.size()) {
    fail(ErrorCode::kInternal, "an instruction names layer {}, which does not exist",
         instruction.layer);
  }
  return instruction.operation == GpuOperation::kHead ? *head_context_
                                                      : context_of_layer(instruction.layer);
}

void ForwardPass::run(std::span<const GpuInstruction> program) {
  const uint64_t started_ns = monotonic_ns();
  inputs_.read(channel_);
  std::span<const float> residual = inputs_.embeddings;
  const uint64_t outside_ffn = bytes_outside_ffn(program);
  FfnStats total;
  uint64_t vram_bytes_read = 0;
  std::span<WorkResult> results = channel_.results;
  const bool timed = channel_.header.timed != 0;
  while (!program.empty()) {
    DeviceContext& context = context_of(program[0]);
    const auto elsewhere = std::ranges::find_if(program, [&](const GpuInstruction& instruction) {
      return &context_of(instruction) != &context;
    });
    const auto here = program.first(elsewhere - program.begin());
    program = program.subspan(here.size());
    const FfnStats stats = run_on(context, here, residual, program.empty(), timed);
    if (timed) write_results(here, results);
    results = results.subspan(here.size());
    residual = context.space.residual.staged().first(residual.size());
    total += stats;
    if (&context != &host_) vram_bytes_read += stats.bytes_read;
  }
  const auto logits = channel_.logits.first(inputs_.outputs.size() * model_.vocabulary);
  std::ranges::copy(head_context_->space.logits.staged().first(logits.size()), logits.begin());
  finish_logits(logits);
  channel_.totals.result = WorkResult::of(total, started_ns);
  channel_.totals.ffn_bytes_read = total.bytes_read - outside_ffn;
  channel_.totals.vram_bytes_read = vram_bytes_read;
}

FfnStats ForwardPass::run_on(DeviceContext& context, std::span<const GpuInstruction> program,
                             std::span<const float> residual, bool is_last, bool timed) {
  context.space.residual.stage(residual);
  context.space.rotations.stage(inputs_.rotations);
  context.space.places.stage(inputs_.places);
  context.space.sparse.stage(inputs_.sparse);
  context.space.pages.stage(inputs_.pages);
  context.space.outputs.stage(inputs_.outputs);
  const bool decodes = inputs_.kind == StepKind::kDecode;
  FfnStats stats;
  const auto queue_work = [&] {
    queue_uploads(context);
    for (size_t i = 0; i < program.size(); ++i) {
      const GpuInstruction& instruction = program[i];
      // A prompt may take long, and a GPU shows no progress until it is waited for.
      if (!decodes && instruction.operation == GpuOperation::kMix) {
        stats += context.device.synchronize();
        channel_.mailbox.note_progress();
      }
      if (timed) context.device.mark(marks_[i].start);
      context.device.label(name_of(instruction.operation), [&] { queue(context, instruction); });
      if (timed) context.device.mark(marks_[i].end);
    }
    if (!is_last) context.space.residual.download(context.device, residual.size());
  };
  context.device.label(decodes ? "Decode step" : "Prompt step", [&] {
    decodes && !timed ? context.device.replay(graph_key(program), queue_work) : queue_work();
  });
  stats += context.device.synchronize();
  stats.bytes_read += kv_bytes(program);
  return stats;
}

// These decide every argument of a step's work. Whatever else varies lies in device memory.
std::span<const std::byte> ForwardPass::graph_key(std::span<const GpuInstruction> program) {
  const std::array counts = {static_cast<size_t>(inputs_.kind), inputs_.tokens(),
                             inputs_.outputs.size()};
  graph_key_.resize(sizeof(counts) + program.size_bytes());
  std::memcpy(graph_key_.data(), counts.data(), sizeof(counts));
  std::memcpy(graph_key_.data() + sizeof(counts), program.data(), program.size_bytes());
  return graph_key_;
}

void ForwardPass::write_results(std::span<const GpuInstruction> program,
                                std::span<WorkResult> results) const {
  for (size_t i = 0; i < program.size(); ++i) {
    const auto& [start, end] = marks_[i];
    results[i] = {.neurons_run = end.stats.neurons_run - start.stats.neurons_run,
                  .bytes_read = end.stats.bytes_read - start.stats.bytes_read +
                                kv_bytes(program.subspan(i, 1)),
                  .nanoseconds = std::max(end.reached_ns, start.reached_ns) - start.reached_ns,
                  .neurons_fired = end.stats.neurons_fired - start.stats.neurons_fired,
                  .started_ns = start.reached_ns};
  }
}

uint64_t ForwardPass::kv_bytes(std::span<const GpuInstruction> program) const {
  uint64_t bytes = 0;
  for (const GpuInstruction& instruction : program) {
    if (instruction.operation != GpuOperation::kMix) continue;
    const AttentionSpec& attention =
        std::get<AttentionSpec>(model_.layers.at(instruction.layer).mixer);
    bytes += kv_token_bytes(attention.shape, layers_[instruction.layer].kv_type) *
             inputs_.seen_tokens(attention.window);
  }
  return bytes;
}

uint64_t ForwardPass::bytes_outside_ffn(std::span<const GpuInstruction> program) const {
  uint64_t bytes = kv_bytes(program) +
                   (inputs_.outputs.empty() ? 0 : project_out_.bytes() + output_head_.bytes());
  for (const LayerWeights& layer : layers_) bytes += layer.attention_bytes();
  return bytes;
}

void ForwardPass::queue_uploads(DeviceContext& context) {
  const Workspace& space = context.space;
  space.residual.upload(context.device, inputs_.embeddings.size());
  space.rotations.upload(context.device, inputs_.rotations.size());
  space.places.upload(context.device, inputs_.places.size());
  space.sparse.upload(context.device, inputs_.sparse.size());
  space.outputs.upload(context.device, inputs_.outputs.size());
  // All of it, since the number in use changes from one replay to the next.
  space.pages.upload(context.device, space.pages.staged().size());
}

NeuronChoice ForwardPass::choice_of(const DeviceContext& context,
                                    const GpuInstruction& instruction) const {
  if (instruction.selector == Selector::kAll) return {};
  const LayerWeights& weights = layers_[instruction.layer];
  const size_t scored = weights.expand.matrix.rows;
  const bool predicted = instruction.selector == Selector::kPredictor;
  if (predicted ? scored == 0 : weights.hot.vectors.down_weights == nullptr) {
    fail(ErrorCode::kInternal, "layer {} was not loaded for its selector", instruction.layer);
  }
  return {context.space.sparse.address(),
          predicted ? context.space.scores + instruction.first_neuron : nullptr, scored,
          instruction.threshold};
}

LayerPass ForwardPass::layer_pass(DeviceContext& context, size_t layer) const {
  return {context.device,       context.space,  model_,
          model_.layers[layer], layers_[layer], inputs_.tokens()};
}

void ForwardPass::queue(DeviceContext& context, const GpuInstruction& instruction) {
  const LayerPass layer = layer_pass(context, instruction.layer);
  const size_t values = inputs_.tokens() * model_.width;
  const FfnOp ffn{.neurons = layer.weights.hot,
                  .in = context.space.normed,
                  .choice = choice_of(context, instruction),
                  .tokens = inputs_.tokens(),
                  .no_skip = instruction.no_skip != 0,
                  .sums = layer.ffn_sums()};
  switch (instruction.operation) {
    case GpuOperation::kMix: return layer.attend();
    case GpuOperation::kObserve:
      return context.device.publish(
          {ffn.in, channel_.observed.subspan(instruction.layer * values, values)},
          memory_.at<Fence>(instruction.signal));
    case GpuOperation::kPredict:
      return layer.predict(std::min<size_t>(instruction.tokens, layer.tokens));
    case GpuOperation::kPublish: return queue_publish(context, instruction);
    case GpuOperation::kHot: return context.device.feed_forward(ffn);
    case GpuOperation::kBorrow: return queue_borrow(context, instruction, ffn);
    case GpuOperation::kMerge:
      return context.device.merge(memory_.at<Fence>(instruction.wait),
                                  cold_channel(instruction).output.first(values), ffn.sums);
    case GpuOperation::kEndLayer: return layer.finish();
    case GpuOperation::kHead: return queue_head(context);
  }
  fail(ErrorCode::kInternal, "operation {} is not for the GPU worker",
       static_cast<uint32_t>(instruction.operation));
}

void ForwardPass::queue_publish(DeviceContext& context, const GpuInstruction& instruction) {
  const ColdChannel& cold = cold_channel(instruction);
  const size_t tokens = inputs_.tokens();
  context.device.publish({.values = context.space.normed,
                          .shared = cold.input.first(tokens * model_.width),
                          .choice = choice_of(context, instruction),
                          .neurons = std::min<size_t>(instruction.neurons, cold.list_capacity),
                          .selections = cold.selections.first(tokens),
                          .lists = cold.lists.first(tokens * cold.list_capacity)},
                         memory_.at<Fence>(instruction.signal));
}

void ForwardPass::queue_borrow(DeviceContext& context, const GpuInstruction& instruction,
                               FfnOp op) {
  op.neurons.vectors = op.neurons.vectors.from_neuron(instruction.first_neuron);
  const PieceLayout layout(std::get<FfnSpec>(model_.layers[instruction.layer].feed_forward),
                           instruction.neurons, instruction.groups);
  context.device.borrow(
      {layout, memory_.array<std::byte>(instruction.piece, layout.bytes()),
       memory_.at<Fence>(instruction.wait), memory_.at<Fence>(instruction.signal)},
      op);
}

void ForwardPass::queue_head(DeviceContext& context) {
  const size_t outputs = inputs_.outputs.size();
  if (outputs == 0) return;
  const Workspace& space = context.space;
  context.device.normalize({.in = space.residual.address(),
                            .rows = space.outputs.address(),
                            .gain = output_norm_.gain,
                            .epsilon = model_.norm_epsilon,
                            .tokens = outputs,
                            .width = model_.width,
                            .out = space.normed,
                            .bias = output_norm_.bias});
  const bool narrows = project_out_.rows > 0;
  if (narrows)
    context.device.multiply({space.normed, outputs, 1, {{{project_out_, space.queries}}}});
  context.device.multiply({.in = narrows ? space.queries : space.normed,
                           .tokens = outputs,
                           .products = {{{output_head_, space.logits.address()}}}});
  space.logits.download(context.device, outputs * model_.vocabulary);
}

const ColdChannel& ForwardPass::cold_channel(const GpuInstruction& instruction) const {
  if (instruction.worker >= cold_.size()) {
    fail(ErrorCode::kInternal, "an instruction names CPU worker {} of {}", instruction.worker,
         cold_.size());
  }
  return cold_[instruction.worker];
}

}  // namespace hearth
