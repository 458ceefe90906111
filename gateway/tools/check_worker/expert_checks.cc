// What a worker with CAPABILITY_EXPERTS must do beyond the others.

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "common/kernels/weight_memory.h"
#include "common/neurons/expert_runner.h"
#include "gateway/tools/check_worker/checks.h"

namespace hearth::check {
namespace {

constexpr size_t kExpertWidth = 256;
constexpr uint32_t kHeldExperts = 3;

struct TestExperts {
  std::string label;
  ColdLoad::Layer load;
  std::vector<ReferenceFfn> references;  // By position.
};

// Not all of a layer's, so that numbers and positions differ.
TestExperts make_test_experts(const std::filesystem::path& folder, WeightType type,
                              WeightType down_type) {
  const bool as_gpt_oss = type == WeightType::kMXFP4;
  std::vector<FfnSpec> all;
  for (uint32_t number = 0; number <= kHeldExperts; ++number) {
    all.push_back(write_random_ffn(
        folder / fmt::format("expert-{}-{}", info(type).name, number),
        {.type = type,
         .activation = as_gpt_oss ? Activation::kClampedSilu : Activation::kSilu,
         .biased = as_gpt_oss,
         .down_type = down_type},
        kExpertWidth, std::max<size_t>(96, info(down_type).block_weights), 1000 + number));
  }
  TestExperts layer{fmt::format("experts in {}{}", info(type).name,
                                as_gpt_oss ? ", clamped and with biases" : ""),
                    ColdLoad::Layer::of_experts(all, {0, 2, 3})};
  for (const FfnSpec& expert : layer.load.experts) {
    layer.references.emplace_back(ColdLoad::Layer{expert, layer.load.neurons},
                                  ReferenceFfn::Reading::kAsLoaded);
  }
  return layer;
}

// One command: for each of a few inputs, a token for each expert alone, one for none, and then one
// that mixes them all. The first are judged by the reference, and the last by those.
class ExpertTrial {
 public:
  ExpertTrial(const TestExperts& layer, size_t inputs)
      : layer_(layer), input_(inputs * kTokensEach * kExpertWidth) {
    Random random(inputs);
    for (size_t first = 0; first < inputs * kTokensEach; first += kTokensEach) {
      fill_inputs(row(input_, first), random);
      for (size_t i = 1; i < kTokensEach; ++i)
        std::ranges::copy(row(input_, first), row(input_, first + i).begin());
      for (size_t i = 0; i < kHeldExperts; ++i) select(i, 1);
      select(0, 0);
      select(0, kHeldExperts);
    }
  }

  FfnJob job() {
    output_.assign(input_.size(), NAN);
    return {input_, selections_, output_};
  }

  uint64_t neurons_run() const {
    return selections_.size() / kTokensEach * 2 * kHeldExperts * layer_.load.neurons.size();
  }

  // Throws if the answer is wrong, and else gives the largest share of a tolerance that it used.
  double judge() {
    if (!std::ranges::all_of(output_, [](float y) { return std::isfinite(y); })) {
      complain("the output was not written, or holds NaN or infinity");
    }
    double worst = 0;
    for (size_t first = 0; first < selections_.size(); first += kTokensEach)
      worst = std::max(worst, judge_input(first));
    return worst;
  }

 private:
  static constexpr size_t kTokensEach = kHeldExperts + 2;
  static constexpr std::array<uint32_t, kHeldExperts> kPositions = {0, 1, 2};
  static constexpr std::array<float, kHeldExperts> kWeights = {0.5F, 2, -0.25F};

  static std::span<float> row(std::vector<float>& values, size_t token) {
    return std::span(values).subspan(token * kExpertWidth, kExpertWidth);
  }

  void select(size_t first, size_t count) {
    selections_.push_back({Selection::Kind::kExperts, std::span(kPositions).subspan(first, count),
                           std::span(kWeights).subspan(first, count)});
  }

  double judge_input(size_t first) {
    double worst = 0;
    double tolerance = 0;
    const std::span<float> mixed = row(output_, first + kHeldExperts + 1);
    std::vector<double> excess(mixed.begin(), mixed.end());
    for (size_t position = 0; position < kHeldExperts; ++position) {
      std::vector<float> unweighted(kExpertWidth);
      for (size_t i = 0; i < kExpertWidth; ++i) {
        excess[i] -= row(output_, first + position)[i];
        unweighted[i] = row(output_, first + position)[i] / kWeights[position];
      }
      const Judgement judgement =
          layer_.references[position].judge({row(input_, first), {}, 0, unweighted});
      if (!judgement.passed()) {
        complain(fmt::format("the expert at position {}, with weight {}, is off by {:.3g}%",
                             position, kWeights[position], 100 * judgement.error / judgement.size));
      }
      worst = std::max(worst, judgement.share_used());
      tolerance += 2 * std::abs(kWeights[position]) * judgement.tolerance;
    }
    if (std::ranges::count(row(output_, first + kHeldExperts), 0.0F) != kExpertWidth) {
      complain("a token with no experts should give all zeros");
    }
    if (std::sqrt(std::inner_product(excess.begin(), excess.end(), excess.begin(), 0.0)) >
        tolerance) {
      complain("a token with several experts does not give their weighted sum");
    }
    return worst;
  }

  [[noreturn]] void complain(std::string_view fault) const {
    fail(ErrorCode::kUnavailable, "{}: {}", layer_.label, fault);
  }

  const TestExperts& layer_;
  std::vector<Selection> selections_;
  std::vector<float> input_, output_;
};

class ExpertChecks {
 public:
  explicit ExpertChecks(const TestLayers& dense) : dense_(dense) {}

  std::string values(TestedWorker& tested) {
    LoneWorker& worker = load(tested);
    double worst = 0;
    for (size_t place = 0; place < taken_.size(); ++place) {
      for (const size_t inputs : {1, 20}) {
        ExpertTrial trial(*taken_[place], inputs);
        const FfnStats stats = worker.run(place, trial.job());
        worst = std::max(worst, trial.judge());
        if (stats.neurons_run == trial.neurons_run()) continue;
        fail(ErrorCode::kUnavailable, "neurons_run is {} instead of {}", stats.neurons_run,
             trial.neurons_run());
      }
    }
    return tolerance_note(worst);
  }

  std::string refusals(TestedWorker& tested) {
    const std::array<uint32_t, 3> list = {1, 0, kHeldExperts};
    const std::vector<float> input(kExpertWidth, 0.5F);
    std::vector<float> output(kExpertWidth);
    const auto listing = [&](size_t first, size_t count) {
      return Selection{Selection::Kind::kExperts, std::span(list).subspan(first, count),
                       std::span(input).first(count)};
    };
    for (const auto& fault : {std::pair("a position out of range", listing(2, 1)),
                              std::pair("a list that descends", listing(0, 2)),
                              std::pair("KIND_ALL in a layer of experts", Selection())}) {
      LoneWorker& worker = load(tested);
      in_context(fault.first, [&] {
        expect_refusal(
            worker,
            [&] {
              worker.run(0, {input, {&fault.second, 1}, output});
            },
            !worker.shares_memory());
      });
    }
    return "it refuses bad lists of experts";
  }

  std::string cancelling(TestedWorker& tested) {
    LoneWorker& worker = load(tested);
    ExpertTrial trial(*taken_[0], 1);
    const FfnJob job = trial.job();
    const CpuCommand command = worker.cold_command(0, 0, job);
    worker.write_job(job);
    worker.ring({&command, 1});
    worker.memory().at<Fence>(command.signal).word.store(1);
    worker.memory().at<Fence>(command.wait).signal();
    worker.await_step();
    if (!std::ranges::all_of(worker.channel().output.first(job.output.size()),
                             [](float y) { return std::isnan(y); })) {
      fail(ErrorCode::kUnavailable, "it wrote the output of a command that was cancelled");
    }
    worker.run(0, trial.job());
    trial.judge();
    return "it passes over a command whose signal is set";
  }

  // Borrows each expert, and computes with them as a GPU worker would.
  std::string lending(TestedWorker& tested) {
    constexpr size_t kGuardBytes = 64;
    constexpr std::byte kFiller{0xFF};
    LoneWorker& worker = load(tested);
    double worst = 0;
    for (size_t place = 0; place < taken_.size(); ++place) {
      const Expert shape = Expert::shape_of(taken_[place]->load.ffn);
      HostWeightMemory copies;
      std::vector<const std::byte*> blocks;
      for (size_t position = 0; position < kHeldExperts; ++position) {
        const CpuCommand command = worker.lend_expert_command(place, position);
        const auto room =
            worker.memory().array<std::byte>(command.piece, shape.bytes() + kGuardBytes);
        std::ranges::fill(room, kFiller);
        worker.ring({&command, 1});
        worker.await_signal(command);
        blocks.push_back(copies.place_copy<std::byte>(room));
        worker.await_step();
        if (std::ranges::count(room.last(kGuardBytes), kFiller) == kGuardBytes) continue;
        fail(ErrorCode::kUnavailable, "it wrote past the expert's {} bytes", shape.bytes());
      }
      ExpertTrial trial(*taken_[place], 1);
      ThreadPool pool(1);
      ExpertRunner(select_kernels(), pool).run(shape, blocks, trial.job());
      worst = std::max(worst, trial.judge());
    }
    return tolerance_note(worst);
  }

 private:
  // With the types that it takes in dense layers.
  LoneWorker& load(TestedWorker& tested) {
    using enum WeightType;
    if (layers_.empty()) {
      for (const auto& [type, down_type] :
           {std::pair(kF32, kF32), {kQ4_0, kQ4_0}, {kQ4_K, kQ6_K}, {kMXFP4, kMXFP4}}) {
        layers_.push_back(make_test_experts(dense_.folder(), type, down_type));
      }
    }
    const auto takes = [&](WeightType type) {
      const Layers& group = info(type).block_weights > kGroup ? dense_.square : dense_.narrow;
      return std::ranges::any_of(tested.accepted(group), [&](const TestLayer* layer) {
        return layer->load.ffn.up.type == type;
      });
    };
    ColdLoad load = tested.load_of({});
    size_t largest = 0;
    taken_.clear();
    for (const TestExperts& layer : layers_) {
      if (!takes(layer.load.ffn.up.type) || !takes(layer.load.ffn.down.type)) continue;
      taken_.push_back(&layer);
      load.layers.push_back(layer.load);
      largest = std::max(largest, Expert::shape_of(layer.load.ffn).bytes());
    }
    if (taken_.empty())
      fail(ErrorCode::kUnavailable, "it takes none of F32, Q4_0 and Q4_K with Q6_K");
    LoneWorker& worker = tested.fresh();
    worker.load(std::move(load), largest);
    return worker;
  }

  const TestLayers& dense_;
  std::vector<TestExperts> layers_;        // Written when they are first needed.
  std::vector<const TestExperts*> taken_;  // By the last load.
};

}  // namespace

std::vector<Check> expert_checks(const TestLayers& layers) {
  const auto body = [checks = std::make_shared<ExpertChecks>(layers)](auto check) {
    return
        [=](TestedWorker& tested, const Layers& /*dense*/) { return ((*checks).*check)(tested); };
  };
  using enum Check::Scope;
  return {{"experts", &layers.narrow, body(&ExpertChecks::values), kExperts},
          {"experts refused", &layers.narrow, body(&ExpertChecks::refusals), kExperts},
          {"experts cancelled", &layers.narrow, body(&ExpertChecks::cancelling), kSharedExperts},
          {"experts lent", &layers.narrow, body(&ExpertChecks::lending), kLentExperts}};
}

}  // namespace hearth::check
