#include "common/neurons/neuron_runner.h"

#include <algorithm>

namespace hearth {
namespace {

// Below this, unpacking weights for the blocked kernels costs more than it saves.
constexpr size_t kLeastBlockedTokens = 4;

// A listed product costs about three blocked ones. Under a threshold, nearly every row is wanted by
// one of four tokens.
bool suits_blocks(const NeuronSet& set, std::span<const Selection> selections) {
  size_t selected = 0;
  for (const Selection& selection : selections) {
    selected += selection.kind == Selection::Kind::kList ? selection.neurons.size() : set.size();
  }
  return selections.size() >= kLeastBlockedTokens && 3 * selected > selections.size() * set.size();
}

void check_job(const NeuronSet& set, const FfnJob& job) {
  const size_t values = job.tokens() * set.width();
  if (job.input.size() != values || job.output.size() != values) {
    bad_input("{} tokens of width {} need {} values, not {}", job.tokens(), set.width(), values,
              job.input.size());
  }
  for (const Selection& selection : job.selections) {
    check_neuron_list(selection.neurons, set.size());
    if (selection.kind == Selection::Kind::kThreshold && set.size() > 0 &&
        set.vectors.down_weights == nullptr) {
      bad_input("a token selects by threshold, but its layer was loaded with no weights for that");
    }
  }
}

}  // namespace

FfnStats NeuronRunner::run(const NeuronSet& set, const FfnJob& job) {
  check_job(set, job);
  const size_t width = set.width();
  const bool with_tiles = !is_float(set.gate.coding) || !is_float(set.up.coding);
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
