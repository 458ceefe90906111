#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "common/model/model.h"

namespace hearth {

enum class FileFormat { kGguf, kPowerInfer, kHuggingFace };

// One way to store a layer's experts. The router's is a stem, and the others are whole names. "{}"
// stands for an expert's number, and a name without it is a stack of them all.
struct ExpertNames {
  std::string_view router, gate, up, down;  // With no `up`, its rows follow each expert's gate.
};

// How one file format stores an architecture. A tensor's name is its stem here, and then ".weight"
// or ".bias". A layer's stems follow its prefix and number. An empty stem is a part that it lacks.
// A model's configuration may change any of this.
struct Family {
  // Before all but `output`. A checkpoint of the bare model, with no head, leaves it out.
  std::string_view root;
  std::string_view embedding, positions, project_in, project_out, output_norm, output, layer_prefix;
  std::string_view attention_norm, query, key, value;
  // The three, one after the other. If `query` is named too, a layer may have either.
  std::string_view fused_qkv;
  std::string_view query_norm, key_norm, attention_output, attention_output_norm;
  std::string_view ffn_norm, gate, up, down, ffn_output_norm;
  std::span<const ExpertNames> experts;  // A layer may have any one of these.
  std::string_view selection_bias;       // A whole name.
  std::string_view shared_gate, shared_up, shared_down;
  std::string_view shared_weight;  // The row that weighs the shared expert.
  Routing routing;                 // Without its counts.
  Wiring wiring = Wiring::kPreNorm;
  RopePairs rope_pairs = RopePairs::kHalves;
  Activation activation;
  size_t first_position = 0;      // The row of `positions` for position 0.
  float gain_offset = 0;          // Added to each norm's stored gain.
  bool scaled_embedding = false;  // By the square root of its width.
  bool norm_biases = false;
  // A bias that these allow and that the file lacks is zero.
  bool qkv_biases = false;
  bool output_bias = false;  // Of attention.
  bool ffn_biases = false;   // A gated FFN can have that of `down` alone.
  bool head_bias = false;
  bool qkv_by_kv_head = false;  // `fused_qkv` has the three for each KV head in turn.
  bool gate_in_up = false;      // `up` holds the gate's rows, and then its own.
  bool transposed = false;      // A layer's matrices have a row per input.
  bool down_by_neuron = false;  // `down` alone has.
};

// Bad input if Hearth does not run the architecture from this format. `origin` is for the error.
Family find_family(std::string_view architecture, FileFormat format, std::string_view origin);

}  // namespace hearth
