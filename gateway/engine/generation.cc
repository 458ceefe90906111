#include "gateway/engine/generation.h"

#include <algorithm>
#include <utility>

namespace hearth {

Generation::Update Generation::wait(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout, [this] { return !pending_.empty() || error_; });
  if (pending_.empty() && error_) throw Error(*error_);
  return std::exchange(pending_, {.finish = pending_.finish, .cost = pending_.cost});
}

void Generation::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  hooks_ = {};
}

bool Generation::cancelled() {
  const std::lock_guard lock(mutex_);
  return cancelled_ || (hooks_.is_gone && hooks_.is_gone());
}

void Generation::add(Update update) {
  const std::lock_guard lock(mutex_);
  const auto append = [](auto& to, auto& from) { std::ranges::move(from, std::back_inserter(to)); };
  append(pending_.tokens, update.tokens);
  append(pending_.logprobs, update.logprobs);
  append(pending_.prompt_logprobs, update.prompt_logprobs);
  pending_.finish = update.finish;
  pending_.cost = update.cost;
  announce();
}

void Generation::abort(const Error& error) {
  const std::lock_guard lock(mutex_);
  error_ = error;
  announce();
}

void Generation::announce() {
  changed_.notify_all();
  if (hooks_.wake) hooks_.wake();
}

}  // namespace hearth
