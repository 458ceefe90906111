#include "gateway/engine/scheduler.h"
#include "common/kernels/layout.h"

#include <algorithm>
#include <utility>

namespace hearth {
namespace {

// A shared page counts for each sequence, since a step lists it for each.
size_t pages_needed(const Sequence& sequence) { return pages_for(sequence.tokens.size()); }

// With one to grow into, so that an admission is not undone at once.
size_t pages_soon_needed(const Sequence& sequence) {
  return std::min(pages_needed(sequence) + 1, pages_for(sequence.decoder.length_limit()));
}

size_t total_of(const std::list<Sequence>& sequences, size_t (*count)(const Sequence&)) {
  size_t total = 0;
  for (const Sequence& sequence : sequences) total += count(sequence);
  return total;
}

}  // namespace

void Scheduler::add(std::list<Sequence>& arrivals) {
  arrivals.remove_if([](const Sequence& sequence) { return sequence.ended; });
  const size_t room = policy_.max_waiting + limits_.sequences - running_.size();
  while (!arrivals.empty()) waiting_.add(arrivals, running_, room);
}

Scheduler::State Scheduler::state() const {
  return {
      running_.size(),         waiting_.size(),        cache_.pages().size(), cache_.pages().used(),
      cache_.pages().cached(), started_prompt_tokens_, cached_tokens_,        preemptions_};
}

void Scheduler::plan(Step& step) {
  waiting_.drop_cancelled();
  std::ranges::for_each(running_, check_cancelled);
  remove_ended();
  preempt_and_admit();

  step.slices.clear();
  planned_.clear();
  drafts_.clear();
  spare_outputs_ = limits_.logit_rows - running_.size();
  if (!policy_.prompts_first || std::ranges::all_of(running_, &Sequence::decodes)) {
    for (Sequence& sequence : running_) {
      if (sequence.decodes()) add_slice(sequence, 1, step);
    }
  }
  const size_t decoding = step.slices.size();
  const size_t room = limits_.step_tokens - decoding;
  plan_prompts(decoding == 0 ? room : std::min(room, policy_.prompt_tokens_beside_decoding), step);
  step.kind = step.slices.size() > decoding ? StepKind::kPrompt : StepKind::kDecode;
  if (step.kind == StepKind::kDecode) make_room_for_drafts(step);
}

// A draft never preempts, and ends before the answer's last token, which needs no step.
void Scheduler::make_room_for_drafts(Step& step) {
  size_t spare_pages = cache_.pages().size() - total_of(running_, pages_needed);
  for (size_t i = 0; i < planned_.size(); ++i) {
    Sequence& sequence = *planned_[i].sequence;
    const size_t length = sequence.tokens.size();
    const size_t room = drafts_[i].room = std::min(
        {limits_.draft_tokens, spare_outputs_, sequence.decoder.length_limit() - length - 1,
         (pages_for(length) + spare_pages) * kPageTokens - length});
    spare_pages -= pages_for(length + room) - pages_for(length);
    cache_.make_room(room, step.slices[i], sequence.holding);
  }
}

void Scheduler::add_drafts(Step& step) {
  for (size_t i = 0; i < planned_.size(); ++i) {
    const Draft& draft = drafts_[i];
    if (draft.tokens.empty()) continue;
    if (draft.tokens.size() > std::min(draft.room, spare_outputs_))
      fail(ErrorCode::kInternal, "a draft is longer than its room");
    spare_outputs_ -= draft.tokens.size();
    std::vector<int32_t>& checked = planned_[i].checked = {draft.text.back()};
    checked.insert(checked.end(), draft.tokens.begin(), draft.tokens.end());
    Slice& slice = step.slices[i];
    slice.tokens = checked;
    slice.outputs = planned_[i].outputs = checked.size();
    slice.tentative = draft.tokens.size();
  }
}

void Scheduler::preempt_and_admit() {
  while (total_of(running_, pages_needed) > cache_.pages().size()) {
    release(running_.back());
    waiting_.take_back(running_);
    ++preemptions_;
  }
  while (waiting_.size() > 0 && running_.size() < limits_.sequences &&
         total_of(running_, pages_soon_needed) + pages_soon_needed(waiting_.front()) <=
             cache_.pages().size()) {
    waiting_.admit(running_);
  }
}

// Several answers to one prompt compute it once: the others start when it is in the cache.
bool Scheduler::awaits_twin(const Sequence& sequence) const {
  if (!policy_.reuses_prefixes || sequence.holding.slot || sequence.prompt_length < kPageTokens ||
      sequence.decoder.next_position() + 1 < sequence.prompt_length)
    return false;
  for (const Sequence& earlier : running_) {
    if (&earlier == &sequence) break;
    if (earlier.computed < earlier.prompt_length &&
        earlier.holding.table.scope == sequence.holding.table.scope &&
        earlier.tokens == sequence.tokens)
      return true;
  }
  return false;
}

// In order of admission, but that short prompts may pass with up to half of the room.
void Scheduler::plan_prompts(size_t room, Step& step) {
  std::vector<Sequence*> in_order;
  size_t to_pass = room / 2;
  for (Sequence& sequence : running_) {
    if (sequence.decodes() || awaits_twin(sequence)) continue;
    const size_t left = sequence.tokens.size() - sequence.computed;
    if (in_order.empty() || left > to_pass) {
      in_order.push_back(&sequence);
      continue;
    }
    const size_t taken = add_slice(sequence, left, step);
    to_pass -= taken;
    room -= taken;
  }
  for (Sequence* sequence : in_order) {
    // One more step may bring a checkpoint that it can start from.
    const auto saves_for_it = [&](const Planned& other) {
      const SequenceCache::Holding& holding = other.sequence->holding;
      return holding.save && holding.table.scope == sequence->holding.table.scope;
    };
    if (!sequence->holding.slot && std::ranges::any_of(planned_, saves_for_it)) continue;
    if (room > 0) room -= add_slice(*sequence, room, step);
  }
}

size_t Scheduler::add_slice(Sequence& sequence, size_t max_tokens, Step& step) {
  const std::span<const int32_t> tokens = sequence.tokens;
  drafts_.push_back({tokens, sequence.prompt_length, !sequence.holding.slot});
  // As late as can be, to find what others have computed since.
  if (!sequence.holding.slot) {
    const size_t cached = cache_.start({reusable(tokens.first(sequence.prompt_length)),
                                        sequence.decoder.next_position(), sequence.system_tokens},
                                       sequence.holding);
    if (sequence.start(cached, latencies_)) {
      started_prompt_tokens_ += sequence.prompt_length;
      cached_tokens_ += sequence.cost().cached_tokens;
    }
  }
  // After a preemption, each position is computed in the way that it was before.
  const size_t first = sequence.computed;
  const bool in_prompt = first < sequence.prompt_length;
  const size_t end =
      std::min({first + max_tokens, in_prompt ? sequence.prompt_length : tokens.size(),
                sequence.decoder.next_position() + 1 + spare_outputs_});
  Slice& slice = step.slices.emplace_back(
      Slice{.tokens = tokens.subspan(first, end - first),
            .first_position = first,
            .outputs = end - std::min(end, sequence.decoder.next_position()),
            .sparse = policy_.sparse_prompts || !in_prompt});
  cache_.place(slice, sequence.holding);
  if (slice.outputs > 1) spare_outputs_ -= slice.outputs - 1;
  planned_.push_back({&sequence, slice.tokens.size(), slice.outputs});
  return slice.tokens.size();
}

std::span<const size_t> Scheduler::decode(std::span<const float> logits) {
  accepted_.clear();
  for (size_t i = 0; i < planned_.size(); ++i) {
    auto& [sequence, tokens, outputs, update, error, checked] = planned_[i];
    Draft& draft = drafts_[i];
    const size_t count = outputs * limits_.vocabulary;
    try {
      draft.accepted =
          sequence->decoder.decode(logits.first(count), draft.text, draft.tokens, update);
    } catch (const ConstraintFailure& failure) {
      error = failure;
    } catch (const Error& failure) {
      error = failure;
      saw_damage_ = true;
    }
    accepted_.push_back(draft.accepted);
    logits = logits.subspan(count);
  }
  return accepted_;
}

Scheduler::Progress Scheduler::complete() {
  Progress progress;
  for (size_t i = 0; i < planned_.size(); ++i) {
    auto& [sequence, tokens, outputs, update, error, checked] = planned_[i];
    const Draft& draft = drafts_[i];
    if (!sequence->decodes()) progress.prompt_tokens += tokens;
    sequence->computed += tokens + draft.accepted;
    cache_.accept(sequence->computed, draft.accepted, sequence->holding);
    cache_.share(reusable(sequence->computed_prompt()), sequence->holding);
    progress.generated_tokens += update.tokens.size();
    progress.drafted_tokens += draft.tokens.size();
    progress.accepted_tokens += draft.accepted;
    if (error ? !update.tokens.empty() : outputs > 0)
      sequence->publish(std::move(update), latencies_);
    if (error) sequence->abort(*error);
  }
  // Pages may hold the NaN, and other prompts may lead to them.
  if (std::exchange(saw_damage_, false)) cache_.forget_all();
  remove_ended();
  return progress;
}

void Scheduler::abort_running(const Error& error) {
  cache_.forget_all();
  for (Sequence& sequence : running_) sequence.abort(error);
  remove_ended();
}

void Scheduler::release(Sequence& sequence) {
  cache_.release(reusable(sequence.computed_prompt()), sequence.holding);
  sequence.computed = 0;
}

void Scheduler::remove_ended() {
  for (Sequence& sequence : running_) {
    if (sequence.ended) release(sequence);
  }
  running_.remove_if([](const Sequence& sequence) { return sequence.ended; });
}

}  // namespace hearth
