#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "common/base/file.h"
#include "common/model/neuron_reader.h"

namespace hearth {

namespace v1 {
class Fetch;
class WeightChunk;
}  // namespace v1

// Asks the gateway, and waits for its answer.
using Fetcher = std::function<void(const v1::Fetch& fetch, v1::WeightChunk& chunk)>;

// Whether this process finds the very files that the gateway has opened.
bool can_read(const FfnSpec& ffn);

// A layer's blocks from the gateway, in a sparse file in RAM that stands in for the model's. So
// they are loaded by the same code, to the same bits.
class FetchedLayer {
 public:
  // `remote` is the layer's FFN, or else its experts.
  FetchedLayer(std::span<const FfnSpec> remote, uint32_t layer, std::span<const uint32_t> neurons,
               const Fetcher& fetcher);

  // Each holds only those neurons, and only while this lives.
  std::span<const FfnSpec> ffns() const { return ffns_; }

 private:
  void fetch_part(size_t position, NeuronPart part, uint32_t layer,
                  std::span<const uint32_t> neurons, const Fetcher& fetcher) const;

  Descriptor file_;
  std::vector<FfnSpec> ffns_;
};

}  // namespace hearth
