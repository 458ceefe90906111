#include "gateway/engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "common/base/bad_field.h"
#include "gateway/engine/logprobs.h"

namespace hearth {
namespace {

void check_range(std::string_view name, float value, float least, float most) {
  if (value >= least && value <= most) return;
  bad_field(name, "{} is {}; it must be from {} to {}", name, value, least, most);
}

bool penalizes(const SamplingOptions& options) {
  return options.repetition_penalty != 1 || options.presence_penalty != 0 ||
         options.frequency_penalty != 0;
}

}  // namespace

void SamplingOptions::check() const {
  if (!std::isfinite(temperature) || temperature < 0) {
    bad_field("temperature", "the temperature is {}; it must be 0 or more", temperature);
  }
  check_range("top_p", top_p, 0, 1);
  check_range("min_p", min_p, 0, 1);
  check_range("repetition_penalty", repetition_penalty, 0.001F, 1000);
  check_range("presence_penalty", presence_penalty, -2, 2);
  check_range("frequency_penalty", frequency_penalty, -2, 2);
  for (const auto& [token, bias] : logit_bias) check_range("logit_bias", bias, -100, 100);
}

Sampler::Sampler(SamplingOptions options, std::span<const int32_t> prompt)
    : options_(std::move(options)),
      random_(options_.seed == kRandomSeed ? std::random_device()() : options_.seed),
      length_(prompt.size()) {
  options_.check();
  if (options_.repetition_penalty == 1) return;
  for (size_t i = 0; i < prompt.size(); ++i) seen_[prompt[i]].last_position = i;
}

std::span<const float> Sampler::adjust(std::span<const float> logits) {
  if (seen_.empty() && options_.logit_bias.empty()) return logits;
  adjusted_.assign(logits.begin(), logits.end());
  for (const auto& [token, bias] : options_.logit_bias) adjusted_[token] += bias;
  for (const auto& [token, seen] : seen_) {
    float& logit = adjusted_[token];
    if (length_ - seen.last_position <= options_.repetition_window) {
      logit = logit > 0 ? logit / options_.repetition_penalty : logit * options_.repetition_penalty;
    }
    if (seen.in_answer == 0) continue;
    logit -=
        options_.presence_penalty + options_.frequency_penalty * static_cast<float>(seen.in_answer);
  }
  return adjusted_;
}

// Leaves the result in `adjusted_`, which `logits` may be, and returns the likeliest token.
int32_t Sampler::mask(std::span<const float> logits, std::span<const uint32_t> allowed) {
  adjusted_.resize(logits.size());
  size_t best = 0;
  for (size_t id = 0; id < logits.size(); ++id) {
    adjusted_[id] = (allowed[id / 32] >> id % 32 & 1) != 0 ? logits[id] : -INFINITY;
    if (adjusted_[id] > adjusted_[best]) best = id;
  }
  return static_cast<int32_t>(best);
}

int32_t Sampler::sample(std::span<const float> logits, std::span<const uint32_t> allowed) {
  logits = adjust(logits);
  int32_t best = check_logits(logits);
  if (!allowed.empty()) {
    best = mask(logits, allowed);
    logits = adjusted_;
  }
  const int32_t token = options_.temperature == 0 ? best : draw(logits, best);
  if (penalizes(options_)) seen_[token] = {seen_[token].in_answer + 1, length_};
  ++length_;
  return token;
}

int32_t Sampler::draw(std::span<const float> logits, int32_t best) {
  const float highest = logits[best];
  candidates_.resize(logits.size());
  for (size_t id = 0; id < logits.size(); ++id) {
    candidates_[id] = {logits[id], static_cast<int32_t>(id)};
  }
  const auto likelier = [](ScoredToken a, ScoredToken b) {
    return a.score > b.score || (a.score == b.score && a.id < b.id);
  };
  if (options_.top_k > 0 && options_.top_k < candidates_.size()) {
    const auto end = candidates_.begin() + options_.top_k;
    // A heap is the fastest way to a few, and the slowest to most.
    if (options_.top_k < candidates_.size() / 64) {
      std::ranges::partial_sort(candidates_, end, likelier);
    } else {
      std::ranges::nth_element(candidates_, end, likelier);
      std::sort(candidates_.begin(), end, likelier);
    }
    candidates_.resize(options_.top_k);
  }
  double total = 0;
  for (ScoredToken& candidate : candidates_) {
    total += candidate.score = std::exp((candidate.score - highest) / options_.temperature);
  }
  if (options_.top_p < 1) {
    // All tokens below this weight together have less than top_p leaves out, so they need no sort.
    const double negligible = total * (1 - options_.top_p) / (candidates_.size() + 1);
    std::erase_if(candidates_, [&](ScoredToken candidate) { return candidate.score < negligible; });
    std::ranges::sort(candidates_, likelier);
    double kept = candidates_[0].score;
    size_t count = 1;
    while (count < candidates_.size() && kept < options_.top_p * total) {
      kept += candidates_[count++].score;
    }
    candidates_.resize(count);
    total = kept;
  }
  if (options_.min_p > 0) {  // The likeliest has a weight of 1.
    std::erase_if(candidates_,
                  [&](ScoredToken candidate) { return candidate.score < options_.min_p; });
    total = 0;
    for (const ScoredToken& candidate : candidates_) total += candidate.score;
  }
  double left = random_.uniform() * total;
  for (const ScoredToken& candidate : candidates_) {
    left -= candidate.score;
    if (left < 0) return candidate.id;
  }
  return best;
}

}  // namespace hearth
