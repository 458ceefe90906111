#pragma once

#include "common/model/model.h"
#include "common/model/tensor_reader.h"

// Damage that a model's headers do not show.
namespace hearth {

// Bad input if a file was given its full size but not all of its content, as when a download into a
// preallocated file is cut short. It reads little more than the last bytes of each tensor.
void check_downloads(const Model& model);

// Reads the matrices through, which is bad input if a weight is not finite.
void check_weights(const FfnSpec& ffn, TensorReader::Cache cache);

}  // namespace hearth
