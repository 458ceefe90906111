#include "common/neurons/neuron_runner.h"

#include <algorithm>

#include "common/neurons/checks.h"

namespace hearth {
namespace {

// Below this, it pays to skip the rows that no token wants.
constexpr size_t kMinBlockedTokens = 4;

// A listed product costs about three blocked ones. Under a threshold, nearly every row is wanted by
// one of four tokens.
bool suits_blocks(const NeuronSet& set, std::span<const Selection> selections) {
  size_t selected = 0;
  bool skips = set.activation.is_relu();
  for (const Selection& selection : selections) {
    selected += selection.kind == Selection::Kind::kList ? selection.neurons.size() : set.size();
    skips |= selection.kind != Selection::Kind::kAll;
  }
  return selections.size() >= (skips ? kMinBlockedTokens : 2) &&
         3 * selected > selections.size() * set.size();
}

}  // namespace

FfnStats NeuronRunner::run(const NeuronSet& set, const FfnJob& job) {
  check_job(job, set.width(), set.size(), set.vectors.down_weights != nullptr);
  const size_t width = set.width();
  const bool with_tiles = !is_float(set.gate.type) || !is_float(set.up.type);
  const Inputs inputs = quantizer_.prepare(job.input, width, with_tiles, pool_);
  if (suits_blocks(set, job.selections)) return blocked_.run(set, inputs, job);
  FfnStats stats;
  for (size_t first = 0; first < job.tokens(); first += ListedFfn::kMaxTokens) {
    const size_t count = std::min(job.tokens() - first, ListedFfn::kMaxTokens);
    stats += listed_.run(set, inputs.slice(first, count), job.slice(first, count));
  }
  return stats;
}

}  // namespace hearth
