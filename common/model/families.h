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
  std::string_view router, gate, up, down;  // With no `up`, its rows follow each expert's gate,
  bool interleaved = false;                 // or with this, the two take turns. So do their biases.
  bool transposed = false;                  // Each matrix has a row per input.
  std::string_view gate_bias, up_bias, down_bias;  // Stacks.
};

// The stems of a gated delta net. A layer has its inputs' matrices apart, or stacked in the order
// of these fields, or stacked so for each key head in turn.
struct DeltaNetNames {
  std::string_view qkv, gate, qkv_gate, qkv_gate_by_head;
  std::string_view beta, alpha, beta_alpha, beta_alpha_by_head;
  std::string_view convolution, norm, output;
  std::string_view rates, step_bias;  // Whole names.
  bool rates_are_logs = false;
  bool heads_cycle = false;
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
  std::string_view sinks, output_scale;  // Whole names. A file may lack the second.
  DeltaNetNames delta_net;
  std::string_view ffn_norm, gate, up, down, ffn_output_norm;
  std::span<const ExpertNames> experts;  // A layer may have any one of these.
  std::string_view selection_bias;       // A whole name.
  std::string_view shared_gate, shared_up, shared_down;
  std::string_view shared_weight;  // The row that weighs the shared expert.
  // If the shared expert runs apart, `ffn_norm` is its norm, and the first of these the experts'.
  std::string_view experts_norm, experts_output_norm, shared_output_norm;
  std::string_view router_gain, expert_scales;  // Whole names.
  Routing routing;                              // Without its counts.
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
  bool router_bias = false;
  bool gate_in_query = false;  // `query` has each head's rows, and then those of its gate.
  bool normalizes_values = false;
  bool may_lack_values = false;  // The keys then serve for both.
  bool qkv_by_kv_head = false;   // `fused_qkv` has the three for each KV head in turn.
  bool gate_in_up = false;       // `up` holds the gate's rows, and then its own.
  bool transposed = false;       // A layer's matrices have a row per input.
  bool down_by_neuron = false;   // `down` alone has.
  bool has_mtp = false;          // Its models may come with an MTP head.
};

// Bad input if Hearth does not run the architecture from this format. `origin` is for the error.
Family find_family(std::string_view architecture, FileFormat format, std::string_view origin);

}  // namespace hearth
