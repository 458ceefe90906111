// The installed header, over the service that the stock worker runs on.

#include <algorithm>
#include <deque>
#include <stdexcept>

#include "common/model/neuron_reader.h"
#include "common/neurons/checks.h"
#include "cpu_worker/include/hearth/cpu_worker.h"
#include "cpu_worker/service/worker_kind.h"

namespace hearth {
namespace {

namespace api = cpu_worker;

api::Activation public_activation(const Activation& activation) {
  if (activation.on_both) return api::Activation::kDRelu;
  if (activation.threshold != 0) return api::Activation::kFatRelu;
  if (activation.is_relu()) return api::Activation::kRelu;
  if (activation.curve == Activation::kClampedSilu) return api::Activation::kClampedSilu;
  if (activation.curve == Activation::kSilu) return api::Activation::kSilu;
  return activation.curve == Activation::kGelu ? api::Activation::kGelu
                                               : api::Activation::kGeluTanh;
}

// Turns whatever an author's code throws into an exception that the service reports.
void call_author(FunctionRef<void()> body) {
  try {
    body();
  } catch (const std::invalid_argument& error) {
    bad_input("{}", error.what());
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    fail(ErrorCode::kInternal, "it threw something that is not a std::exception");
  }
}

class LayerWeights final : public api::Weights {
 public:
  LayerWeights(const FfnSpec& ffn, std::span<const uint32_t> neurons, TensorReader::Cache cache,
               FunctionRef<void()> progress)
      : ffn_(ffn), reader_(ffn, neurons, cache, progress), progress_(progress) {}

  NeuronReader& reader() { return reader_; }

  std::vector<float> floats(Part part, size_t first, size_t count) override {
    return reader_.floats(ours(part), first, count);
  }

  std::optional<api::Codes> codes(Part part, size_t first, size_t count) override {
    if (is_float(tensor_of(ffn_, ours(part)).load_as)) return std::nullopt;
    NeuronCodes read = reader_.codes(ours(part), first, count);
    return api::Codes{std::move(read.codes), std::move(read.scales), std::move(read.minimums),
                      std::move(read.scale_rows), read.columns_per_scale};
  }

  void note_progress() override { progress_(); }

 private:
  static NeuronPart ours(Part part) {
    if (part == Part::kGate) return NeuronPart::kGate;
    return part == Part::kUp ? NeuronPart::kUp : NeuronPart::kDown;
  }

  const FfnSpec& ffn_;
  NeuronReader reader_;
  FunctionRef<void()> progress_;
};

api::Layer public_layer(const FfnSpec& ffn, std::span<const uint32_t> neurons,
                        const Thresholding& thresholding) {
  return {.width = ffn.width(),
          .neurons = {neurons.begin(), neurons.end()},
          .gated = ffn.gated(),
          .activation = public_activation(ffn.activation),
          .activation_threshold = ffn.activation.threshold,
          .up_leads = thresholding.up_leads,
          .lead_weights = thresholding.lead_weights,
          .down_weights = thresholding.down_weights};
}

std::vector<float> read_bias(const Tensor& bias) {
  return bias.present() ? read_floats(bias) : std::vector<float>();
}

class AuthorsNeurons final : public NeuronStore {
 public:
  AuthorsNeurons(const api::Worker& worker, const api::Settings& settings) {
    call_author([&] { neurons_ = worker.create(settings); });
    if (neurons_ == nullptr) fail(ErrorCode::kInternal, "its create() gave no neurons");
  }

  void add_layer(const FfnSpec& ffn, std::span<const uint32_t> neurons,
                 const Thresholding& thresholding, TensorReader::Cache cache,
                 FunctionRef<void()> progress) override {
    LayerWeights weights(ffn, neurons, cache, progress);
    api::Layer layer = public_layer(ffn, neurons, thresholding);
    if (ffn.up_bias.present()) {
      layer.up_bias = weights.reader().floats(NeuronPart::kUpBias, 0, neurons.size());
    }
    call_author([&] { neurons_->add_layer(layer, weights); });
    shapes_.push_back({ffn.width(), neurons.size(), !thresholding.down_weights.empty()});
  }

  void add_experts(std::span<const FfnSpec> experts, std::span<const uint32_t> numbers,
                   TensorReader::Cache cache, FunctionRef<void()> progress) override {
    const std::vector<uint32_t> neurons = experts[0].every_neuron();
    std::deque<LayerWeights> weights;
    std::vector<api::Expert> theirs;
    theirs.reserve(experts.size());
    for (size_t i = 0; i < experts.size(); ++i) {
      theirs.push_back({numbers[i], &weights.emplace_back(experts[i], neurons, cache, progress),
                        read_bias(experts[i].gate_bias), read_bias(experts[i].up_bias)});
    }
    call_author([&] { neurons_->add_experts(public_layer(experts[0], neurons, {}), theirs); });
    shapes_.push_back({experts[0].width(), neurons.size(), false, experts.size()});
  }

  FfnStats run(size_t layer, const FfnJob& job, FunctionRef<void()> progress) override {
    const Shape& shape = layer_at(shapes_, layer);
    shape.experts > 0 ? check_expert_job(job, shape.width, shape.experts)
                      : check_job(job, shape.width, shape.neurons, shape.has_thresholding);
    uint64_t neurons_run = 0;
    selections_.clear();
    for (const Selection& selection : job.selections) {
      selections_.push_back({static_cast<api::Selection::Kind>(selection.kind), selection.neurons,
                             selection.weights});
      const bool listed = selection.kind == Selection::Kind::kList;
      const size_t ffns = shape.experts > 0 ? selection.neurons.size() : 1;
      neurons_run += listed ? selection.neurons.size() : ffns * shape.neurons;
    }
    std::ranges::fill(job.output, 0.0F);
    api::Counts counts;
    call_author([&] {
      counts = neurons_->run(
          {layer, selections_, job.input, job.output, job.threshold, job.no_skip, progress});
    });
    return {neurons_run, counts.bytes_read, counts.neurons_fired};
  }

 private:
  struct Shape {
    size_t width;
    size_t neurons;
    bool has_thresholding;
    size_t experts = 0;  // Each has that many neurons.
  };

  std::unique_ptr<api::Neurons> neurons_;
  std::vector<Shape> shapes_;
  std::vector<api::Selection> selections_;
};

}  // namespace

float cpu_worker::Layer::activate(float x) const {
  using Ours = hearth::Activation;
  switch (activation) {
    case Activation::kSilu: return Ours(Ours::kSilu).of(x);
    case Activation::kGeluTanh: return Ours(Ours::kGeluTanh).of(x);
    case Activation::kGelu: return Ours(Ours::kGelu).of(x);
    case Activation::kClampedSilu: return Ours(Ours::kClampedSilu).of(x);
    case Activation::kFatRelu: return Ours(Ours::kRelu, activation_threshold).of(x);
    default: return Ours(Ours::kRelu).of(x);
  }
}

float cpu_worker::Layer::up_factor(float up) const {
  using Ours = hearth::Activation;
  return activation == Activation::kClampedSilu ? Ours(Ours::kClampedSilu).of_up(up) : up;
}

int cpu_worker::serve(const Worker& worker) {
  const auto create = [&](size_t threads, size_t max_tokens) {
    return std::make_unique<AuthorsNeurons>(worker, Settings{threads, max_tokens});
  };
  return run_cpu_worker({.program = worker.name,
                         .name = [&] { return worker.name; },
                         .takes_experts = worker.takes_experts,
                         .create = create},
                        {});
}

}  // namespace hearth
