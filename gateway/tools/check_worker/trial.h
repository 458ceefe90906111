#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/base/random.h"
#include "common/neurons/ffn_job.h"
#include "gateway/tools/check_worker/test_layers.h"

namespace hearth::check {

// Inputs like those after a norm, of mean 0 and this standard deviation.
void fill_inputs(std::span<float> inputs, Random& random, float deviation = 1);

// About this share of the positions below `count`, ascending.
std::vector<uint32_t> random_positions(uint32_t count, double share, Random& random);

// One command for a test layer, with random inputs and room for the answer. Borrows the layer. Not
// thread-safe.
class Trial {
 public:
  explicit Trial(const TestLayer& layer, uint64_t seed = 0) : layer_(layer), random_(seed) {}

  // Each of these adds tokens.
  Trial& add(Selection::Kind kind, size_t tokens = 1, float deviation = 1);
  Trial& add_list(std::vector<uint32_t> positions);
  Trial& add_share(double share);
  Trial& add_mixed(size_t tokens);  // Of all neurons, of lists and of none.

  Trial& with_threshold(float threshold);
  Trial& with_no_skip();

  // Marks the output as unwritten. The result lasts until the next call, or the next token.
  FfnJob job();

  // After the answer. Throws if it is wrong, and else gives the largest share of a token's
  // tolerance that it used. A token whose input is NaN must give NaN.
  double judge();

  const TestLayer& layer() const { return layer_; }
  std::span<const float> output() const { return output_; }
  std::string description() const;

  // What the counters should say, after judge().
  uint64_t neurons_run() const;
  uint64_t least_fired() const { return least_fired_; }
  uint64_t max_fired() const { return max_fired_; }

 private:
  double judge_token(size_t token);
  [[noreturn]] void fail_token(size_t token, std::string_view fault) const;

  const TestLayer& layer_;
  Random random_;
  std::vector<std::vector<uint32_t>> lists_;  // One per token.
  std::vector<Selection> selections_;
  std::vector<float> input_, output_;
  float threshold_ = 0;
  bool no_skip_ = false;
  uint64_t least_fired_ = 0;
  uint64_t max_fired_ = 0;
};

}  // namespace hearth::check
