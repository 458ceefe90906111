#include <algorithm>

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
                              size_t rows, size_t columns) {
  const size_t count = config.experts.count;
  const Tensor stack = is_stack(name) ? parts.take(name, {rows, columns, count}) : Tensor();
  std::vector<Tensor> matrices;
  for (size_t i = 0; i < count; ++i) {
    matrices.push_back(stack.present() ? stack.some_rows(i * rows, rows)
                                       : parts.take(numbered(name, i), {rows, columns}));
    if (matrices[i].type == matrices[0].type) continue;
    bad_input("{}: {} and {} differ in type, which is not supported", config.origin,
              matrices[0].name, matrices[i].name);
  }
  return matrices;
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
  if (!family.selection_bias.empty())
    spec.router.selection_bias = parts.take(family.selection_bias, {1, count});

  const bool fused = names.up.empty();
  const std::vector<Tensor> gates =
      take_each(config, parts, names.gate, (fused ? 2 : 1) * neurons, width);
  const std::vector<Tensor> ups =
      fused ? gates : take_each(config, parts, names.up, neurons, width);
  const std::vector<Tensor> downs = take_each(config, parts, names.down, width, neurons);
  spec.experts.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    spec.experts.push_back({family.activation, gates[i].some_rows(0, neurons),
                            ups[i].some_rows(fused ? neurons : 0, neurons), downs[i]});
  }

  if (const size_t shared = config.experts.shared_neurons; shared > 0) {
    spec.shared = {family.activation, parts.table(family.shared_gate, shared, width),
                   parts.table(family.shared_up, shared, width),
                   parts.table(family.shared_down, width, shared)};
    spec.shared_gate = parts.table(family.shared_weight, 1, width);
  }
  return spec;
}

}  // namespace hearth
