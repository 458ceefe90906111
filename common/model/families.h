#pragma once

#include <cstddef>
#include <string_view>

#include "common/model/model.h"

namespace hearth {

enum class FileFormat { kGguf, kHuggingFace };

// How one file format stores an architecture. A tensor's name is its stem here, and then ".weight"
// or ".bias". A layer's stems follow its prefix and number. An empty stem is a part that it lacks.
struct Family {
  std::string_view architecture;
  FileFormat format;
  // Before all but `output`. A checkpoint of the bare model, with no head, leaves it out.
  std::string_view root;
  std::string_view embedding, positions, output_norm, output, layer_prefix;
  std::string_view attention_norm, query, key, value;
  std::string_view fused_qkv;  // The three, one after the other.
  std::string_view attention_output, ffn_norm, gate, up, down;
  RopePairs rope_pairs = RopePairs::kAdjacent;
  size_t first_position = 0;  // The row of `positions` for position 0.
  bool biases = false;        // On every norm and on every matrix of a layer.
  bool transposed = false;    // A layer's matrices have a row per input.
};

// Bad input if Hearth does not run the architecture from this format. `origin` is for the error.
const Family& find_family(std::string_view architecture, FileFormat format,
                          std::string_view origin);

}  // namespace hearth
