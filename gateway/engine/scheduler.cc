#include "gateway/engine/scheduler.h"

#include <algorithm>

#include "common/base/arithmetic.h"
#include "common/kernels/layout.h"

namespace hearth {
namespace {

void finish_sequence(Sequence& sequence, FinishReason reason) {
  sequence.generation->finish(reason);
  sequence.ended = true;
}

void abort_sequence(Sequence& sequence, const Error& error) {
  sequence.generation->abort(error);
  sequence.ended = true;
}

void extend_sequence(Sequence& sequence, std::span<const float> logits) {
  try {
    const int32_t token = sequence.sampler.sample(logits);
    if (sequence.is_end && sequence.is_end(token)) {
      return finish_sequence(sequence, FinishReason::kStop);
    }
    sequence.tokens.push_back(token);
    sequence.generation->add(token);
    if (sequence.tokens.size() == sequence.length_limit) {
      finish_sequence(sequence, FinishReason::kLength);
    }
  } catch (const Error& error) {
    abort_sequence(sequence, error);
  }
}

}  // namespace

size_t EngineLimits::kv_pages() const { return sequences * ceil_div(context, kPageTokens); }

void check_prompt(std::span<const int32_t> prompt, const EngineLimits& limits) {
  if (prompt.empty()) bad_input("the prompt is empty");
  if (prompt.size() >= limits.context) {
    bad_input(
        "the prompt has {} tokens, which leaves no room in a context of {}; shorten it or "
        "raise --ctx",
        prompt.size(), limits.context);
  }
  for (const int32_t token : prompt) {
    if (token < 0 || static_cast<size_t>(token) >= limits.vocabulary) {
      bad_input("token id {} is out of range: the vocabulary has {}", token, limits.vocabulary);
    }
  }
}

Sequence::Sequence(Request request, const EngineLimits& limits)
    : tokens(std::move(request.prompt)),
      prompt_length(tokens.size()),
      length_limit(limits.context),
      is_end(std::move(request.is_end)),
      sampler(request.sampling) {
  check_prompt(tokens, limits);
  if (request.max_tokens && *request.max_tokens < length_limit - prompt_length) {
    length_limit = prompt_length + *request.max_tokens;
  }
  if (length_limit == prompt_length) finish_sequence(*this, FinishReason::kLength);
}

Scheduler::Scheduler(const EngineLimits& limits, Policy policy) : limits_(limits), policy_(policy) {
  for (size_t page = limits.kv_pages(); page > 0; --page) free_pages_.push_back(page - 1);
}

void Scheduler::plan(Step& step) {
  for (std::list<Sequence>* list : {&running_, &waiting_}) {
    for (Sequence& sequence : *list) {
      if (!sequence.ended && sequence.generation->cancelled()) {
        abort_sequence(sequence, Error(ErrorCode::kCancelled, "the request was cancelled"));
      }
    }
  }
  remove_ended();
  while (!waiting_.empty() && running_.size() < limits_.sequences) {
    running_.splice(running_.end(), waiting_, waiting_.begin());
  }

  step.slices.clear();
  planned_.clear();
  const auto decoding = [](const Sequence& sequence) {
    return sequence.computed >= sequence.prompt_length;
  };
  if (!policy_.prompts_first || std::ranges::all_of(running_, decoding)) {
    for (Sequence& sequence : running_) {
      if (decoding(sequence)) add_slice(sequence, 1, step);
    }
  }
  size_t room = limits_.step_tokens - step.slices.size();
  for (Sequence& sequence : running_) {
    if (room == 0 || decoding(sequence)) continue;
    const size_t tokens = std::min(room, sequence.prompt_length - sequence.computed);
    add_slice(sequence, tokens, step);
    room -= tokens;
  }
}

void Scheduler::add_slice(Sequence& sequence, size_t tokens, Step& step) {
  const size_t end = sequence.computed + tokens;
  while (sequence.pages.size() * kPageTokens < end) {
    sequence.pages.push_back(free_pages_.back());
    free_pages_.pop_back();
  }
  step.slices.push_back(
      {.tokens = std::span(sequence.tokens).subspan(sequence.computed, tokens),
       .first_position = sequence.computed,
       .pages = sequence.pages,
       .outputs = end == sequence.tokens.size() ? 1U : 0U,
       .sparse = policy_.sparse_prompts || sequence.computed >= sequence.prompt_length});
  planned_.push_back({&sequence, tokens});
}

Scheduler::Progress Scheduler::complete(std::span<const float> logits) {
  Progress progress;
  for (const auto [sequence, tokens] : planned_) {
    if (sequence->computed < sequence->prompt_length) progress.prompt_tokens += tokens;
    sequence->computed += tokens;
    if (sequence->computed < sequence->tokens.size()) continue;
    extend_sequence(*sequence, logits.first(limits_.vocabulary));
    logits = logits.subspan(limits_.vocabulary);
    progress.generated_tokens += sequence->tokens.size() - sequence->computed;
  }
  remove_ended();
  return progress;
}

void Scheduler::abort_running(const Error& error) {
  for (Sequence& sequence : running_) abort_sequence(sequence, error);
  remove_ended();
}

void Scheduler::abort_waiting(const Error& error) {
  for (Sequence& sequence : waiting_) {
    if (!sequence.ended) abort_sequence(sequence, error);
  }
  remove_ended();
}

void Scheduler::remove_ended() {
  for (const Sequence& sequence : running_) {
    if (!sequence.ended) continue;
    free_pages_.insert(free_pages_.end(), sequence.pages.rbegin(), sequence.pages.rend());
  }
  for (std::list<Sequence>* list : {&running_, &waiting_}) {
    list->remove_if([](const Sequence& sequence) { return sequence.ended; });
  }
}

}  // namespace hearth
