// Good commands must get right answers.

#include <algorithm>
#include <cmath>
#include <limits>

#include "gateway/tools/check_worker/checks.h"

namespace hearth::check {
namespace {

using enum Selection::Kind;

// Puts commands for one layer to the worker, and judges the answers.
class Exam {
 public:
  Exam(TestedWorker& tested, const TestLayer& layer) : tested_(tested), layer_(layer) {}

  const TestLayer& layer() const { return layer_; }
  double worst() const { return worst_; }

  // An empty one, with inputs of its own.
  Trial trial() { return Trial(layer_, ++trials_ << 32 | tested_.place_of(layer_)); }

  FfnStats ask(Trial& trial) {
    const FfnStats stats = tested_.run(trial);
    worst_ = std::max(worst_, trial.judge());
    return stats;
  }

 private:
  TestedWorker& tested_;
  const TestLayer& layer_;
  uint64_t trials_ = 0;
  double worst_ = 0;
};

Check on_each_layer(std::string name, const Layers& group, void (*examine)(Exam&),
                    size_t max_layers = SIZE_MAX) {
  return {std::move(name), &group, [=, &group](TestedWorker& tested, const Layers& layers) {
            tested.hold(tested.accepted(group));
            double worst = 0;
            for (size_t i = 0; i < std::min(layers.size(), max_layers); ++i) {
              Exam exam(tested, *layers[i]);
              examine(exam);
              worst = std::max(worst, exam.worst());
            }
            return tolerance_note(worst);
          }};
}

// Workers tend to have one kernel for a token, one for a list and one for a batch. Each gets
// several inputs, since a neuron's value is often small enough to hide in 8-bit rounding.
void examine_kernels(Exam& exam) {
  for (int i = 0; i < 4; ++i) {
    exam.ask(exam.trial().add(kAll));
    exam.ask(exam.trial().add_share(0.2));
    exam.ask(exam.trial().add_share(16.0 / exam.layer().size()));
  }
  exam.ask(exam.trial().add(kAll, 9));
}

void examine_empty(Exam& exam) {
  exam.ask(exam.trial().add(kAll));  // Something for it to leave behind.
  exam.ask(exam.trial().add(kList));
  exam.ask(exam.trial().add(kList, 5));
}

void examine_full(Exam& exam) {
  exam.ask(exam.trial().add_share(1));
  exam.ask(exam.trial().add_share(1).add(kAll).add_share(1).add(kAll));
}

void examine_lists(Exam& exam) {
  for (const double share : {0.05, 0.5, 0.95}) exam.ask(exam.trial().add_share(share));
  Trial singles = exam.trial();
  for (uint32_t position = 0; position < exam.layer().size(); ++position) {
    singles.add_list({position});
  }
  exam.ask(singles);
}

void examine_thresholds(Exam& exam) {
  for (const float threshold : {0.0F, 0.15F, 1e6F}) {
    exam.ask(exam.trial().add(kThreshold).with_threshold(threshold));
  }
  exam.ask(exam.trial().add(kThreshold, 3).add_mixed(5).add(kThreshold, 3).with_threshold(0.3F));
}

void examine_no_skip(Exam& exam) {
  exam.ask(exam.trial().add(kAll).with_no_skip());
  exam.ask(exam.trial().add_mixed(3).with_no_skip());
}

void examine_batches(Exam& exam) {
  for (const size_t tokens : {2, 3, 4, 7, 17, 33}) exam.ask(exam.trial().add_mixed(tokens));
}

void examine_magnitudes(Exam& exam) {
  Trial together = exam.trial();
  for (const float deviation : {0.0F, 1.0F / 32, 16.0F, 1.0F}) {
    if (deviation != 1) exam.ask(exam.trial().add(kAll, 1, deviation));
    together.add(kAll, 1, deviation);
  }
  exam.ask(together);
}

void examine_nan(Exam& exam) {
  if (exam.layer().load.ffn.activation.is_relu()) return;  // max(NaN, 0) may be either.
  const float nan = std::numeric_limits<float>::quiet_NaN();
  exam.ask(exam.trial().add(kThreshold, 1, nan).with_threshold(0.15F));
  exam.ask(exam.trial().add(kAll, 2).add(kAll, 1, nan).add(kAll, 2));
}

void examine_repeats(Exam& exam) {
  for (const size_t tokens : {1, 6}) {
    Trial trial = exam.trial().add(kAll).add_mixed(tokens - 1);
    exam.ask(trial);
    const std::vector<float> first(trial.output().begin(), trial.output().end());
    exam.ask(exam.trial().add_mixed(2));
    exam.ask(trial);
    if (!std::ranges::equal(first, trial.output())) {
      fail(ErrorCode::kUnavailable, "{}: the same command got two different answers",
           trial.description());
    }
  }
}

// A worker may leave bytes_read and neurons_fired at 0.
void examine_counters(Exam& exam) {
  const auto bytes_read = [&](Trial& trial) {
    const FfnStats stats = exam.ask(trial);
    if (stats.neurons_run != trial.neurons_run()) {
      fail(ErrorCode::kUnavailable, "{}: neurons_run is {} instead of {}", trial.description(),
           stats.neurons_run, trial.neurons_run());
    }
    const uint64_t fired = stats.neurons_fired;
    if (fired != 0 && (fired < trial.least_fired() || fired > trial.max_fired())) {
      fail(ErrorCode::kUnavailable, "{}: neurons_fired is {} instead of {} to {}",
           trial.description(), fired, trial.least_fired(), trial.max_fired());
    }
    return stats.bytes_read;
  };
  bytes_read(exam.trial().add_mixed(5).add(kThreshold).with_threshold(0.15F));
  const uint64_t none = bytes_read(exam.trial().add(kList));
  const uint64_t all = bytes_read(exam.trial().add(kAll).with_no_skip());
  // No form of weights takes under a bit, or more than a double and its padding.
  const uint64_t weights = exam.layer().size() * exam.layer().width() * 3;
  if (none > all || (all != 0 && (all < weights / 12 || all > weights * 16))) {
    fail(ErrorCode::kUnavailable, "{}: bytes_read is {} for no neuron and {} for all {}",
         exam.layer().label, none, all, exam.layer().size());
  }
}

void examine_largest(Exam& exam) {
  exam.ask(exam.trial().add_mixed(kLargestBatch));
  exam.ask(exam.trial().add(kAll));
}

// An empty layer gets no commands, but it has a number.
std::string check_empty_layer(TestedWorker& tested, const Layers& layers) {
  const TestLayer& layer = *layers[0];
  ColdLoad load = tested.load_of({&layer, &layer, &layer});
  load.layers[0] = load.layers[2] = {layer.load.ffn};
  LoneWorker& worker = tested.fresh();
  worker.load(std::move(load));
  Trial trial(layer);
  worker.run(1, trial.add(kAll).job());
  return tolerance_note(trial.judge());
}

void add_layer_checks(const Layers& group, std::vector<Check>& checks) {
  for (const TestLayer* layer : group) {
    if (std::ranges::find(checks, layer->check, &Check::name) != checks.end()) continue;
    checks.push_back(on_each_layer(layer->check, group, examine_kernels));
    checks.back().by_name = true;
  }
}

}  // namespace

LoneWorker& prove_working(TestedWorker& tested, const TestLayer& layer) {
  LoneWorker& worker = tested.hold({&layer});
  Trial trial(layer);
  in_context("a good command", [&] { tested.run(trial.add(kAll)); });
  return worker;
}

std::vector<Check> value_checks(const TestLayers& layers) {
  std::vector<Check> checks;
  add_layer_checks(layers.square, checks);
  checks.push_back(on_each_layer("selection in blocks of 256", layers.square, [](Exam& exam) {
    examine_lists(exam);
    examine_thresholds(exam);
  }));
  add_layer_checks(layers.narrow, checks);
  checks.insert(checks.end(),
                {on_each_layer("selection empty", layers.narrow, examine_empty),
                 on_each_layer("selection full", layers.narrow, examine_full),
                 on_each_layer("selection list", layers.narrow, examine_lists),
                 on_each_layer("selection threshold", layers.narrow, examine_thresholds),
                 on_each_layer("no_skip", layers.narrow, examine_no_skip),
                 on_each_layer("input zero, small, large", layers.narrow, examine_magnitudes),
                 on_each_layer("input NaN", layers.narrow, examine_nan),
                 on_each_layer("repeatability", layers.narrow, examine_repeats),
                 on_each_layer("counters", layers.narrow, examine_counters),
                 on_each_layer("batch mixed", layers.narrow, examine_batches),
                 on_each_layer("batch largest", layers.wide, examine_largest, 1),
                 {"empty layer", &layers.narrow, check_empty_layer}});
  return checks;
}

}  // namespace hearth::check
