#include "gateway/tools/prepare/calibration.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/base/log.h"
#include "common/base/size_text.h"
#include "gateway/tools/prepare/prompts.h"
#include "gateway/workers/worker_group.h"

namespace hearth {
namespace {

constexpr size_t kDefaultDiskBytes = size_t{4} << 30;
constexpr size_t kLayerInputBytes = size_t{512} << 20;  // In RAM at once.
constexpr double kSecondsBetweenSaves = 5;

// The best of a few steps, since the first ones warm things up.
double time_a_token(StepRunner& runner, const Plan& plan) {
  const Passage tokens(std::min(plan.limits.logit_rows, plan.limits.context));
  double best = INFINITY;
  const Stopwatch total;
  for (int step = 0; step < 3 && total.seconds() < 10; ++step) {
    const Stopwatch watch;
    Replay{runner, {}, tokens.size()}.run(tokens, 0, [](size_t, size_t, const StepResult&) {});
    best = std::min(best, watch.seconds());
  }
  // Comparing two distributions takes about this long for each word.
  constexpr double kWordSeconds = 10e-9;
  return best / tokens.size() + kWordSeconds * plan.model.vocabulary / plan.threads;
}

// The first passages are held out, and two of a kind are the least that give a spread.
void put_each_kind_first(std::vector<Passage>& passages, std::vector<TextKind>& kinds) {
  size_t front = 0;
  for (size_t wanted = 1; wanted <= 2; ++wanted) {
    for (size_t i = front; i < passages.size(); ++i) {
      if (std::cmp_greater_equal(std::count(kinds.begin(), kinds.begin() + front, kinds[i]),
                                 wanted))
        continue;
      std::swap(passages[front], passages[i]);
      std::swap(kinds[front++], kinds[i]);
    }
  }
}

}  // namespace

WorkTimes Calibration::times() const {
  return {model_, folder_.state.sizes, folder_.state.rates, given_ == nullptr};
}

void Calibration::size(StepRunner& runner, const Plan& plan, double seconds,
                       std::optional<size_t> tokens) {
  WorkState& state = folder_.state;
  ThreadPool pool(plan.threads);
  state.rates = {time_a_token(runner, plan),
                 std::max(measure_product_rate(pool), measure_product_rate(pool))};
  WorkLimits limits{seconds, std::min(kDefaultDiskBytes, folder_.free_bytes() / 2), tokens};
  if (model_.positions.present()) limits.positions = sequence_length_;
  if (given_ != nullptr) limits.text_tokens = given_->tokens.size();
  state.sizes = size_work(model_, state.rates, limits);
  if (tokens > state.sizes.tokens)
    log::warn("the calibration text has only {} tokens", state.sizes.tokens);
  const size_t bytes = observed_bytes(model_, state.sizes.observed());
  if (bytes > folder_.free_bytes()) {
    fail(ErrorCode::kExhausted,
         "the work needs {} in {}, which has {} free; give -o on another disk, or fewer --tokens",
         size_text(bytes), folder_.path().string(), size_text(folder_.free_bytes()));
  }
  if (!tokens && times().total() > 1.1 * seconds) {
    log::warn("even the least work that can check a budget takes longer than {:.3g} minutes here",
              seconds / 60);
  }
  if (given_ != nullptr)
    state.passages = cut_passages(*given_, state.sizes.tokens, plan.limits.context);
}

WorkProgress& Calibration::gather(LoadOptions load, double seconds, std::optional<size_t> tokens) {
  WorkState& state = folder_.state;
  std::unique_ptr<WorkerGroup> group;
  if (state.passages.empty() || state.observed_passages < state.passages.size()) {
    load.instruments.observe = true;
    group = start_workers(load, model_, {});
    if (state.sizes.tokens == 0) size(*group, group->plan(), seconds, tokens);
  }
  const WorkTimes predicted = times();
  const auto total = static_cast<long>(predicted.total()) + 1;
  log::info("calibrating on {} tokens of {}; all of the work takes about {}:{:02}",
            state.sizes.tokens, given_ != nullptr ? "the given text" : "the model's own text",
            total / 60, total % 60);
  WorkProgress& progress = progress_.emplace(predicted.total());
  const double writing_each = predicted.writing / static_cast<double>(state.sizes.tokens);
  progress.skip(writing_each * count_tokens(state.passages));
  if (group == nullptr) {
    progress.skip(predicted.observing);
    return progress;
  }
  const auto unfinished = [&] {
    return given_ == nullptr && state.held_out_passages == 0 &&
           count_tokens(state.passages) < state.sizes.tokens;
  };
  if (unfinished()) progress.begin("writing text");
  while (unfinished()) {
    write_passages(*group, group->plan(), text_, state.sizes.tokens, state.passages,
                   [&](size_t count) { progress.advance(writing_each * count); });
    folder_.save();
  }
  if (state.held_out_passages == 0) divide_text();
  observe(*group, group->plan());
  return progress;
}

void Calibration::observe(StepRunner& runner, const Plan& plan) {
  WorkState& state = folder_.state;
  const std::span<const Passage> passages = state.passages;
  const size_t start = first_observed();
  const double each = times().observing / count_tokens(passages.subspan(start));
  state.observed_passages = std::max(state.observed_passages, start);
  size_t token = count_tokens(passages.subspan(start, state.observed_passages - start));
  progress_->skip(each * token);
  progress_->begin("observing the neurons");
  const Replay replay{runner, {}, plan.limits.step_tokens, Replay::Wants::kInputs};
  for (Stopwatch since_save; state.observed_passages < passages.size();) {
    replay.run(passages[state.observed_passages], 0,
               [&](size_t /*first*/, size_t count, const StepResult& result) {
                 folder_.write_inputs(std::exchange(token, token + count), result.observed);
                 progress_->advance(each * count);
               });
    if (++state.observed_passages < passages.size() && since_save.seconds() < kSecondsBetweenSaves)
      continue;
    folder_.save();
    since_save.restart();
  }
}

void Calibration::divide_text() {
  WorkState& state = folder_.state;
  std::vector<Passage> passages = std::move(state.passages);
  std::vector<TextKind> kinds;
  kinds.reserve(passages.size());
  for (const Passage& passage : passages) {
    kinds.push_back(given_ == nullptr ? seed_prompt(kinds.size()).kind
                                      : guess_kind(text_.tokenizer.decode(passage)));
  }
  put_each_kind_first(passages, kinds);
  size_t count = 1;
  for (size_t tokens = passages[0].size();
       count + 1 < passages.size() && tokens < state.sizes.held_out; ++count) {
    tokens += passages[count].size();
  }
  state.passages.clear();
  for (const auto part : {std::span(passages).first(count), std::span(passages).subspan(count)}) {
    state.held_out_passages = state.passages.size();
    std::ranges::copy(model_.positions.present() ? join_passages(part, sequence_length_)
                                                 : std::vector(part.begin(), part.end()),
                      std::back_inserter(state.passages));
  }
  Excerpt next;
  for (size_t i = 0; i < count; ++i) {
    const size_t length = state.passages[next.passage].size();
    next.count = std::min(passages[i].size(), length - next.first);
    next.kind = kinds[i];
    state.excerpts.push_back(next);
    next.first += next.count;
    if (next.first == length) next = {next.passage + 1};
  }
}

std::span<const Passage> Calibration::held_out() const {
  return std::span(folder_.state.passages).first(folder_.state.held_out_passages);
}

size_t Calibration::fitted_positions() const {
  return folder_.state.passages[held_out().size()].size();
}

size_t Calibration::first_observed() const {
  return folder_.state.sizes.max_rank > 0 ? 0 : held_out().size();
}

Table Calibration::inputs(size_t layer, size_t first_passage, size_t end_passage) const {
  const std::span<const Passage> passages = folder_.state.passages;
  std::vector<size_t> all;
  size_t start = count_tokens(passages.subspan(first_observed(), first_passage - first_observed()));
  for (const Passage& passage : passages.subspan(first_passage, end_passage - first_passage)) {
    for (size_t i = kDensePositions; i < passage.size(); ++i) all.push_back(start + i);
    start += passage.size();
  }
  std::vector<size_t> tokens(std::min(all.size(), kLayerInputBytes / sizeof(float) / model_.width));
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = all[i * all.size() / tokens.size()];
  return folder_.read_inputs(layer, tokens);
}

Table Calibration::fit_inputs(size_t layer) const {
  return inputs(layer, held_out().size(), folder_.state.passages.size());
}

Table Calibration::all_inputs(size_t layer) const {
  return inputs(layer, first_observed(), folder_.state.passages.size());
}

Table Calibration::held_out_inputs(size_t layer) const {
  return inputs(layer, 0, held_out().size());
}

}  // namespace hearth
