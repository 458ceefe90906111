#include <algorithm>
#include <cmath>

#include "common/base/error.h"
#include "common/model/parts.h"

namespace hearth {
namespace {

bool is_stack(std::string_view name) { return name.find("{}") == name.npos; }

std::string numbered(std::string_view name, size_t expert) {
  return fmt::format(fmt::runtime(name), expert);
}

// If the layer has none of the family's ways whole, the nearest one will say what is missing.
const ExpertNames& find_names(const Family& family, const Parts& parts) {
  return *std::ranges::max_element(family.experts, {}, [&](const ExpertNames& names) {
    return std::pair(parts.has(names.router, "weight"), parts.has(numbered(names.gate, 0)));
  });
}

std::vector<Tensor> take_each(const ModelConfig& config, const Parts& parts, std::string_view name,
                              size_t rows, size_t columns, bool transposed) {
  const size_t count = config.experts.count;
  if (transposed) std::swap(rows, columns);
  const Tensor stack = is_stack(name) ? parts.take(name, {rows, columns, count}) : Tensor();
  std::vector<Tensor> matrices;
  for (size_t i = 0; i < count; ++i) {
    matrices.push_back(stack.present() ? stack.some_rows(i * rows, rows)
                                       : parts.take(numbered(name, i), {rows, columns}));
    if (transposed) matrices[i] = matrices[i].transposed();
    if (matrices[i].type == matrices[0].type) continue;
    bad_input("{}: {} and {} differ in type, which is not supported", config.origin,
              matrices[0].name, matrices[i].name);
  }
  return matrices;
}

// Of a tensor that holds both: the gate for 0, and up for 1.
Tensor half_of_fused(const Tensor& both, size_t which, const ExpertNames& names) {
  const size_t rows = both.rows / 2;
  return names.interleaved ? both.periodic_rows(which, 1, 2) : both.some_rows(which * rows, rows);
}

void take_expert_biases(const ModelConfig& config, const Parts& parts, const ExpertNames& names,
                        ExpertsSpec& spec) {
  const bool fused = names.up_bias.empty();
  const size_t count = spec.experts.size();
  const size_t each = (fused ? 2 : 1) * config.experts.neurons;
  const Tensor gates = parts.take(names.gate_bias, {count, each}).as_column();
  const Tensor ups = parts.take(names.up_bias, {count, each}).as_column();
  for (size_t i = 0; i < count; ++i) {
    const Tensor gate = gates.some_rows(i * each, each);
    spec.experts[i].gate_bias = fused ? half_of_fused(gate, 0, names) : gate;
    spec.experts[i].up_bias = fused ? half_of_fused(gate, 1, names) : ups.some_rows(i * each, each);
  }
  spec.down_biases = parts.take(names.down_bias, {count, static_cast<size_t>(config.width)});
}

void take_norms_apart(const ModelConfig& config, const Parts& parts, ExpertsSpec& spec) {
  const Family& family = config.family;
  const size_t width = config.width;
  spec.router.norm = {.gain = parts.take(family.router_gain, {1, width}),
                      .gain_factor = 1 / std::sqrt(static_cast<float>(width))};
  spec.shared_norm = parts.norm(family.ffn_norm, width);
  spec.shared_output_norm = parts.norm(family.shared_output_norm, width);
  spec.output_norm = parts.norm(family.experts_output_norm, width);
}

}  // namespace

ExpertsSpec assemble_experts(const ModelConfig& config, const Parts& parts) {
  const Family& family = config.family;
  const ExpertNames& names = find_names(family, parts);
  const size_t count = config.experts.count;
  const size_t neurons = config.experts.neurons;
  const size_t width = config.width;

  ExpertsSpec spec{.router = {family.routing, parts.table(names.router, count, width)}};
  spec.router.routing.experts = count;
  spec.router.routing.picks = config.experts.picks;
  spec.router.selection_bias = parts.take(family.selection_bias, {1, count});
  spec.router.bias = parts.bias(family.router_bias, names.router, count);
  spec.router.expert_scales = parts.take(family.expert_scales, {1, count});

  const auto each = [&](std::string_view name, size_t rows, size_t columns) {
    return take_each(config, parts, name, rows, columns, names.transposed);
  };
  const bool fused = names.up.empty();
  const std::vector<Tensor> gates = each(names.gate, (fused ? 2 : 1) * neurons, width);
  const std::vector<Tensor> ups = fused ? std::vector<Tensor>() : each(names.up, neurons, width);
  const std::vector<Tensor> downs = each(names.down, width, neurons);
  spec.experts.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    spec.experts.push_back({family.activation, fused ? half_of_fused(gates[i], 0, names) : gates[i],
                            fused ? half_of_fused(gates[i], 1, names) : ups[i], downs[i]});
  }
  if (!names.gate_bias.empty()) take_expert_biases(config, parts, names, spec);
  if (!family.experts_norm.empty()) take_norms_apart(config, parts, spec);

  if (const size_t shared = config.experts.shared_neurons; shared > 0) {
    spec.shared = {family.activation, parts.table(family.shared_gate, shared, width),
                   parts.table(family.shared_up, shared, width),
                   parts.table(family.shared_down, width, shared)};
    spec.shared_gate = parts.table(family.shared_weight, 1, width);
  }
  return spec;
}

}  // namespace hearth
