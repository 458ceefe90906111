#pragma once

#include <span>
#include <vector>

#include "common/link/layout.h"
#include "gpu_worker/device.h"

namespace hearth {

// What a step's tokens bring: checked, and turned into the arrays that operations read.
class StepInputs {
 public:
  // The two tables lie in RAM. `positions` has no rows if the model has no such table.
  StepInputs(const Model& model, const LinkShape& shape, const RowMatrix& embedding,
             const RowMatrix& positions);

  // Reads the step from shared memory. An index out of range throws.
  void read(const GpuChannel& channel);

  size_t tokens() const { return places.size(); }

  // Positions that the step's sequences hold in the KV cache, its own tokens included.
  size_t context_tokens() const;

  std::vector<float> embeddings;
  std::vector<float> rotations;
  std::vector<TokenPlace> places;
  std::vector<uint32_t> sparse;
  std::vector<uint32_t> pages;
  std::vector<uint32_t> outputs;

 private:
  void embed(const StepToken& token, std::span<float> out);

  RowMatrix embedding_;
  RowMatrix positions_;
  std::vector<float> position_row_;
  size_t kv_pages_;
  std::vector<float> frequencies_;
};

}  // namespace hearth
