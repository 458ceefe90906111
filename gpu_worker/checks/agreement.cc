#include "gpu_worker/checks/agreement.h"

#include <cmath>
#include <numeric>

#include "common/base/random.h"
#include "common/kernels/weight_loader.h"
#include "gpu_worker/host/host_device.h"
#include "gpu_worker/transfers.h"

namespace hearth {
namespace {

constexpr size_t kWidth = kCheckShape.width;  // A full tile and a short one.

// The same cases, whatever the device.
class Cases {
 public:
  Cases(Device& device, ThreadPool& pool)
      : device_(device), loader_(pool, TensorReader::Cache::kKeep) {}

  std::vector<float> norm(size_t tokens, bool biased) {
    float* out = random(tokens * kWidth);
    device_.normalize({random(tokens * kWidth), nullptr, random(kWidth), 1e-5F, tokens, kWidth, out,
                       biased ? random(kWidth) : nullptr});
    if (biased) device_.add_bias({random(kWidth), tokens, kWidth, out});
    return get(device_, out, tokens * kWidth);
  }

  std::vector<float> product(WeightType type, size_t tokens) {
    constexpr size_t kRows = 37;
    const RowMatrix matrix = loader_.load_rows(tensor(type, kRows, kWidth), device_);
    float* out = random(tokens * kRows);
    device_.multiply({random(tokens * kWidth), tokens, 1, {{{matrix, out, random(kRows)}}}});
    return get(device_, out, tokens * kRows);
  }

  // ReLU comes with a bias and no gate.
  std::vector<float> ffn(WeightType type, size_t tokens, Activation activation, Selector selector) {
    const size_t neurons = kCheckShape.neurons;
    std::vector<uint32_t> held(neurons - 11);
    std::iota(held.begin(), held.end(), 5);
    FfnSpec spec{activation, {}, tensor(type, neurons, kWidth), tensor(type, kWidth, neurons)};
    const bool gated = activation != Activation::kRelu;
    if (gated) spec.gate = tensor(type, neurons, kWidth);
    if (!gated) spec.up_bias = tensor(WeightType::kF32, 1, neurons);
    // Far from the threshold on both sides, so that rounding cannot change a selection.
    std::vector<float> weights(held.size(), 1e6F);
    for (size_t i = 0; i < weights.size(); i += 3) weights[i] = 0;
    const Thresholding thresholding{
        true, gated ? weights : std::vector<float>(), {weights.rbegin(), weights.rend()}};
    NeuronChoice choice;
    if (selector != Selector::kAll) {
      choice = {put(device_, std::vector<uint32_t>(tokens, 1)),
                selector == Selector::kPredictor ? random(tokens * held.size()) : nullptr,
                held.size(), 0.1F};
    }
    auto* sums = device_.allocate<float>(tokens * kWidth);
    device_.feed_forward({.neurons = load_neurons(spec, held, loader_, device_, thresholding),
                          .in = random(tokens * kWidth),
                          .choice = choice,
                          .tokens = tokens,
                          .sums = sums});
    return get(device_, sums, tokens * kWidth);
  }

  // A prompt over two pages, and then the token that the result is for.
  std::vector<float> attention(RopePairs pairs, size_t last_tokens) {
    constexpr AttentionShape kShape{2, 1, kCheckShape.head_width};
    auto* cache = device_.allocate<uint16_t>(3 * page_halves(kShape));
    const uint32_t* pages = put(device_, std::vector<uint32_t>{2, 0, 1});
    float* out = nullptr;
    uint32_t position = 0;
    for (const size_t tokens : {kPageTokens + 1, last_tokens}) {
      std::vector<TokenPlace> places(tokens);
      for (TokenPlace& place : places) place = {position++, 0};
      out = device_.allocate<float>(tokens * kShape.query_width());
      device_.attend({kShape, pairs, tokens, put(device_, places), pages,
                      random(tokens * kShape.head_width), random(tokens * kShape.query_width(), 8),
                      random(tokens * kShape.kv_width()), random(tokens * kShape.kv_width()), cache,
                      out});
    }
    return get(device_, out, last_tokens * kShape.query_width());
  }

 private:
  float* random(size_t count, float size = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = size * static_cast<float>(2 * random_.uniform() - 1);
    return put(device_, values);
  }

  Tensor tensor(WeightType type, size_t rows, size_t columns) {
    return {.offset = random_.next() >> 32, .type = type, .rows = rows, .columns = columns};
  }

  Device& device_;
  WeightLoader loader_;
  Random random_{1};
};

double relative_distance(const std::vector<float>& actual, const std::vector<float>& expected) {
  double apart = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    apart += std::pow(static_cast<double>(actual[i]) - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(apart / size);
}

// Limits on the relative error. Where both sides round alike, a rare value that falls on the other
// side of a tie is all that differs. In a long step the GPU works in F16 where the CPU rounds to
// 8 bits, which costs about 0.5% for each of the FFN's three products.
constexpr double kSameRounding = 2e-3;
constexpr double kOtherRounding = 2e-2;

}  // namespace

size_t check_arena_bytes(CheckDepth depth) {
  return kCheckShape.device_bytes(0) + (size_t{depth == CheckDepth::kQuick ? 1U : 16U} << 20);
}

void compare_with_cpu(Device& device, CheckDepth depth, Report report) {
  ThreadPool pool(1);
  HostDevice cpu(*available_kernels().front(), pool);
  Cases tested(device, pool);
  Cases trusted(cpu, pool);
  const auto compare = [&](const std::string& subject, double limit, auto run, auto... arguments) {
    const double error =
        relative_distance((tested.*run)(arguments...), (trusted.*run)(arguments...));
    report({subject, fmt::format("error {:.1e}, limit {:.0e}", error, limit),
            error <= limit ? Finding::Verdict::kPassed : Finding::Verdict::kFailed});
  };
  const bool full = depth == CheckDepth::kFull;

  compare("norm", 1e-5, &Cases::norm, 3, false);
  if (full) compare("norm with a bias", 1e-5, &Cases::norm, 3, true);
  compare("attention, 1 token", kSameRounding, &Cases::attention, RopePairs::kAdjacent, 1);
  if (full)
    compare("attention, 40 tokens", kSameRounding, &Cases::attention, RopePairs::kHalves, 40);
  for (const WeightTypeInfo& type : weight_types()) {
    if (!full && type.type != WeightType::kQ4_0) continue;
    for (const size_t tokens : {size_t{1}, size_t{5}, kCheckShape.tokens}) {
      const double limit = tokens > kShortStepTokens ? kOtherRounding : kSameRounding;
      const std::string what =
          fmt::format("{}, {} token{}", type.name, tokens, tokens > 1 ? "s" : "");
      compare("rows, " + what, limit, &Cases::product, type.type, tokens);
      compare("FFN, " + what, limit, &Cases::ffn, type.type, tokens, Activation::kSilu,
              Selector::kAll);
      if (!full) break;
    }
    if (!full) continue;
    compare(fmt::format("predicted ReLU FFN, {}", type.name), kSameRounding, &Cases::ffn, type.type,
            2, Activation::kRelu, Selector::kPredictor);
    compare(fmt::format("thresholded GELU FFN, {}", type.name), kSameRounding, &Cases::ffn,
            type.type, 2, Activation::kGeluTanh, Selector::kThreshold);
  }
}

}  // namespace hearth
