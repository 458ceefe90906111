#include "gpu_worker/layers/experts.h"

namespace hearth {
namespace {

// A rounded router would pick other experts.
RowMatrix load_floats(const Tensor& tensor, WeightMemory& memory) {
  return {reinterpret_cast<const std::byte*>(load_vector(tensor, memory)), WeightType::kF32,
          tensor.rows, tensor.columns};
}

}  // namespace

Experts::Experts(const ExpertsSpec& spec, const WeightSource& source)
    : routing_(spec.router.routing),
      shape_(Expert::shape_of(spec.experts[0])),
      router_(load_floats(spec.router.matrix, source.memory)),
      shared_gate_(load_floats(spec.shared_gate, source.memory)),
      selection_bias_(load_vector(spec.router.selection_bias, source.memory)),
      shared_(spec.shared ? source.loader.load_expert(*spec.shared, source.memory) : Expert()) {}

void Experts::queue(const StepContext& step, const GpuInstruction& instruction, float* sums) const {
  const Workspace& space = step.space;
  switch (instruction.operation) {
    case GpuOperation::kRoute: return route(step, instruction.layer);
    case GpuOperation::kPublish: return publish(step, instruction);
    case GpuOperation::kHot:
      return step.device.run_hits(
          {shape_, step.expert_pool, routes_of(step, instruction.layer), space.normed, sums});
    case GpuOperation::kShared:
      return step.device.run_expert(
          {.expert = shared_,
           .in = space.normed,
           .weights = shared_gate_.rows > 0 ? space.shared_weights : nullptr,
           .tokens = step.tokens(),
           .sums = sums});
    case GpuOperation::kMerge:
      return step.device.merge(
          step.memory.at<Fence>(instruction.wait),
          step.cpu_worker(instruction.worker).output.first(step.tokens() * shape_.width()), sums,
          space.missed + instruction.worker);
    default:
      fail(ErrorCode::kInternal, "operation {} is not for experts",
           static_cast<uint32_t>(instruction.operation));
  }
}

Routes Experts::routes_of(const StepContext& step, size_t layer) const {
  return {routing_, step.tokens(), step.space.routes.address() + first_route(step, layer),
          step.space.route_weights.address(),
          step.space.expert_places.address() + layer * routing_.experts};
}

void Experts::route(const StepContext& step, size_t layer) const {
  const Workspace& space = step.space;
  const bool gated = shared_gate_.rows > 0;
  step.device.multiply(
      {.in = space.normed,
       .tokens = step.tokens(),
       .count = gated ? 2U : 1U,
       .products = {{{router_, space.router_logits}, {shared_gate_, space.shared_weights}}},
       .precise = true});
  step.device.route({routing_, space.router_logits, selection_bias_, step.tokens(),
                     space.routes.address() + first_route(step, layer),
                     space.route_weights.address(), gated ? space.shared_weights : nullptr});
}

void Experts::publish(const StepContext& step, const GpuInstruction& instruction) const {
  const ColdChannel& cold = step.cpu_worker(instruction.worker);
  const Routes routes = routes_of(step, instruction.layer);
  step.device.publish_misses(
      {.values = step.space.normed,
       .shared = cold.input.first(routes.tokens * shape_.width()),
       .routes = routes,
       .worker = instruction.worker,
       .selections = cold.selections.first(routes.tokens),
       .lists = cold.lists.first(routes.size()),
       .weights = cold.weights.first(routes.size()),
       .missed = step.space.missed + instruction.worker},
      step.memory.at<Fence>(instruction.signal),
      instruction.answered != 0 ? &step.memory.at<Fence>(instruction.answered) : nullptr);
}

}  // namespace hearth
