#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

// A CPU worker for Hearth: implement Neurons, and call serve(). The library speaks the protocol
// over gRPC and shared memory, finds the weights, and refuses bad commands before they reach you.
// worker-protocol.md defines the arithmetic.
//
// Later versions may add members to the end of a struct, values to an enum, and functions that
// need no overriding.
namespace hearth::cpu_worker {

// The last is for experts alone.
enum class Activation { kSilu, kRelu, kGeluTanh, kGelu, kFatRelu, kDRelu, kClampedSilu };

// This worker's share of one layer's FFN. A plain value, which you may keep.
struct Layer {
  size_t width = 0;
  // The model's numbers of its neurons. Everything else counts along this list, which may be empty.
  std::vector<uint32_t> neurons;
  bool gated = false;
  Activation activation = Activation::kSilu;
  float activation_threshold = 0;
  std::vector<float> up_bias;  // Empty if it is zero.
  // For Selection::Kind::kThreshold.
  bool up_leads = false;
  std::vector<float> lead_weights;
  std::vector<float> down_weights;

  // The activation function. With kDRelu, apply it to `up` as well.
  float activate(float x) const;
  // What an expert's activation is multiplied by: `up` itself, but with kClampedSilu.
  float up_factor(float up) const;
};

// Weight c of neuron j is scales[s] * codes[j * width + c] - minimums[s], exactly as in the file,
// where s = (scale_rows[j] * width + c) / columns_per_scale.
struct Codes {
  std::vector<int8_t> codes;
  std::vector<float> scales;
  std::vector<float> minimums;  // Empty if they are zero.
  std::vector<uint32_t> scale_rows;
  size_t columns_per_scale = 0;
};

// A layer's matrices, each with a row of `width` weights for each neuron; `down` too.
class Weights {
 public:
  enum class Part { kGate, kUp, kDown };

  virtual ~Weights() = default;

  // Of `count` neurons from `first` on.
  virtual std::vector<float> floats(Part part, size_t first, size_t count) = 0;
  // Nothing if the part is not quantized.
  virtual std::optional<Codes> codes(Part part, size_t first, size_t count) = 0;

  // Tells the gateway that long work of your own has not stalled. Reading does so too.
  virtual void note_progress() = 0;
};

// One of a layer's experts: a gated FFN that a token runs whole or not at all.
struct Expert {
  uint32_t number = 0;  // In the model's layer. Everything else counts along the worker's own list.
  Weights* weights = nullptr;
  std::vector<float> gate_bias, up_bias;  // Empty if they are zero.
};

// The neurons, or the experts, that one token runs.
struct Selection {
  enum class Kind { kAll, kList, kThreshold, kExperts };

  Kind kind = Kind::kAll;
  std::span<const uint32_t> neurons;  // For kList and kExperts: in range, ascending, maybe none.
  // For kExperts: what each one's output is multiplied by.
  // NOLINTNEXTLINE(readability-redundant-member-init): callers may then leave it out unwarned.
  std::span<const float> weights{};
};

// Some tokens through one layer. A view, which lasts for the call.
struct Command {
  size_t layer = 0;
  std::span<const Selection> selections;  // One for each token.
  std::span<const float> input;           // [tokens][width]
  std::span<float> output;                // The same, and zeros at first.
  float threshold = 0;
  bool no_skip = false;  // A benchmark's wish: read every selected neuron whole.
  // For a command that may outlast --worker-timeout. It is cheap. Call it on run()'s thread.
  std::function<void()> note_progress;
};

// For statistics only.
struct Counts {
  uint64_t bytes_read = 0;     // Of weights, as you hold them.
  uint64_t neurons_fired = 0;  // Counted with a value other than zero, summed over the tokens.
};

// What one load brings. Calls come one at a time, but not always on the same thread. An exception
// fails the load or the step, and the gateway shows its text; std::invalid_argument blames the
// model or the command. Let the library's own exceptions pass.
class Neurons {
 public:
  virtual ~Neurons() = default;

  // For each layer of the model, in order, before any command. `weights` lasts for the call.
  virtual void add_layer(const Layer& layer, Weights& weights) = 0;

  virtual Counts run(const Command& command) = 0;

  // Takes the place of add_layer() for a layer of experts, if Worker::takes_experts is set. `shape`
  // describes each of them. Their weights last for the call.
  virtual void add_experts(const Layer& /*shape*/, std::span<const Expert> /*experts*/) {
    throw std::invalid_argument("this worker does not compute experts");
  }
};

struct Settings {
  size_t threads = 1;     // To compute on.
  size_t max_tokens = 1;  // In one command.
};

struct Worker {
  std::string name;  // For logs.
  // Called for each load, once the last one's Neurons are destroyed.
  std::function<std::unique_ptr<Neurons>(const Settings&)> create;
  bool takes_experts = false;  // Its Neurons override add_experts().
};

// The rest of main(). It takes its address, token and TLS files from the environment, ignores
// SIGPIPE, and in a worker that a gateway has started ends the process, without unwinding, when
// that gateway ends. It returns only if it cannot start, with an exit status, having said why.
int serve(const Worker& worker);

}  // namespace hearth::cpu_worker
