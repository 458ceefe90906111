#include "gateway/tools/check_worker/trial.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace hearth::check {
namespace {

constexpr float kUnwritten = 7.7777e20F;

std::string fault_in(const Judgement& judgement) {
  if (judgement.size == 0) return "the output should be all zeros";
  if (judgement.error <= judgement.tolerance) {
    return fmt::format("an element of the output is off by {:.2g} times what is allowed",
                       judgement.worst_share);
  }
  return fmt::format("the output is off by {:.3g}%, where {:.2g}% is allowed",
                     100 * judgement.error / judgement.size,
                     100 * judgement.tolerance / judgement.size);
}

}  // namespace

void fill_inputs(std::span<float> inputs, Random& random, float deviation) {
  for (float& value : inputs) {
    value = static_cast<float>((2 * random.uniform() - 1) * std::numbers::sqrt3) * deviation;
  }
}

std::vector<uint32_t> random_positions(uint32_t count, double share, Random& random) {
  std::vector<uint32_t> positions;
  for (uint32_t position = 0; position < count; ++position) {
    if (random.uniform() < share) positions.push_back(position);
  }
  return positions;
}

Trial& Trial::add(Selection::Kind kind, size_t tokens, float deviation) {
  selections_.resize(selections_.size() + tokens, {kind});
  lists_.resize(selections_.size());
  input_.resize(selections_.size() * layer_.width());
  fill_inputs(std::span(input_).last(tokens * layer_.width()), random_, deviation);
  return *this;
}

Trial& Trial::add_list(std::vector<uint32_t> positions) {
  add(Selection::Kind::kList);
  lists_.back() = std::move(positions);
  return *this;
}

Trial& Trial::add_share(double share) {
  return add_list(random_positions(layer_.size(), share, random_));
}

Trial& Trial::add_mixed(size_t tokens) {
  constexpr std::array kShares = {0.5, 1.0, 0.0, 0.1, 0.9};
  for (size_t token = 0; token < tokens; ++token) {
    const double share = kShares[token % kShares.size()];
    share == 1 ? add(Selection::Kind::kAll) : add_share(share);
  }
  return *this;
}

Trial& Trial::with_threshold(float threshold) {
  threshold_ = threshold;
  return *this;
}

Trial& Trial::with_no_skip() {
  no_skip_ = true;
  return *this;
}

FfnJob Trial::job() {
  for (size_t token = 0; token < lists_.size(); ++token) selections_[token].neurons = lists_[token];
  output_.assign(input_.size(), kUnwritten);
  return {input_, selections_, output_, no_skip_, threshold_};
}

double Trial::judge() {
  least_fired_ = max_fired_ = 0;
  double worst = 0;
  for (size_t token = 0; token < lists_.size(); ++token)
    worst = std::max(worst, judge_token(token));
  return worst;
}

double Trial::judge_token(size_t token) {
  const size_t width = layer_.width();
  const AnsweredToken answered{std::span(input_).subspan(token * width, width), selections_[token],
                               threshold_, output().subspan(token * width, width)};
  if (const auto unwritten = std::ranges::count(answered.output, kUnwritten)) {
    fail_token(token, fmt::format("{} of its {} outputs were not written", unwritten, width));
  }
  const bool finite =
      std::ranges::all_of(answered.output, [](float y) { return std::isfinite(y); });
  if (std::isnan(answered.input[0])) {
    if (finite) fail_token(token, "its input is NaN, and the output hides that");
    return 0;
  }
  if (!finite) fail_token(token, "the output holds NaN or infinity");

  for (const ReferenceFfn& reading : layer_.readings) {
    const Judgement judgement = reading.judge(answered);
    if (!judgement.passed()) continue;
    least_fired_ += judgement.least_fired;
    max_fired_ += judgement.max_fired;
    return judgement.share_used();
  }
  const Judgement judgement = layer_.readings[0].judge(answered);
  const std::string cause = layer_.readings[0].diagnose(answered);
  const std::string fault = fault_in(judgement);
  fail_token(token, cause.empty() ? fault : fault + "; " + cause);
}

void Trial::fail_token(size_t token, std::string_view fault) const {
  const Selection::Kind kind = selections_[token].kind;
  const std::string selected =
      kind == Selection::Kind::kAll    ? fmt::format("all {} neurons", layer_.size())
      : kind == Selection::Kind::kList ? fmt::format("a list of {}", lists_[token].size())
                                       : fmt::format("threshold {:g}", threshold_);
  fail(ErrorCode::kUnavailable, "{}; token {} of {}, {}: {}", layer_.label, token + 1,
       lists_.size(), selected, fault);
}

std::string Trial::description() const {
  return fmt::format("{}; {} token{}", layer_.label, lists_.size(), lists_.size() == 1 ? "" : "s");
}

uint64_t Trial::neurons_run() const {
  uint64_t total = 0;
  for (size_t token = 0; token < lists_.size(); ++token) {
    const bool listed = selections_[token].kind == Selection::Kind::kList;
    total += listed ? lists_[token].size() : layer_.size();
  }
  return total;
}

}  // namespace hearth::check
