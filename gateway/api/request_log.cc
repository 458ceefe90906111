#include "gateway/api/request_log.h"

#include <algorithm>

#include "common/base/bad_field.h"
#include "common/base/log.h"

namespace hearth {

void Usage::add(const Completion& completion, bool with_prompt) {
  const RequestCost& own = completion.cost();
  if (with_prompt) {
    prompt_tokens += completion.prompt().size();
    cost.cached_tokens += own.cached_tokens;
  }
  completion_tokens += completion.completion_tokens();
  reasoning_tokens += completion.reasoning_tokens();
  const auto total = [](const RequestCost& each) {
    return each.queue_seconds + each.prefill_seconds + each.decode_seconds;
  };
  if (total(own) >= total(cost))
    cost = {cost.cached_tokens, own.queue_seconds, own.prefill_seconds, own.decode_seconds};
}

std::string RequestLog::cause_of(const std::exception& exception) {
  if (const auto* blamed = dynamic_cast<const BadField*>(&exception)) {
    return fmt::format("{} in {}", blamed->cause().empty() ? "bad input" : blamed->cause(),
                       blamed->field());
  }
  const Error error = to_error(exception);
  return error.code() == ErrorCode::kBadInput ? "bad input" : error.what();
}

void RequestLog::record(const Entry& entry) {
  {
    const std::lock_guard lock(mutex_);
    ++counts_[{std::string(entry.protocol), entry.status}];
  }
  std::string line = fmt::format("{} {} in {:.3f} s", printable(entry.path.substr(0, 100)),
                                 entry.status, entry.seconds);
  if (const Usage& usage = entry.usage; usage.prompt_tokens > 0) {
    line += fmt::format(
        "; {} prompt tokens ({} cached), {} generated; queue {:.3f} s, prompt {:.3f} s, decoding "
        "{:.3f} s",
        usage.prompt_tokens, usage.cost.cached_tokens, usage.completion_tokens,
        usage.cost.queue_seconds, usage.cost.prefill_seconds, usage.cost.decode_seconds);
  }
  log::info("{}{}{}", line, entry.cause.empty() ? "" : "; ", printable(entry.cause));
}

void RequestLog::note_ignored(const std::set<std::string>& keys) {
  constexpr size_t kMaxKeys = 256;
  const std::lock_guard lock(mutex_);
  for (const std::string& key : keys) {
    if (ignored_.size() < kMaxKeys && ignored_.insert(key).second)
      log::info("ignoring the key '{}' in requests", printable(key));
  }
}

RequestLog::Counts RequestLog::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

}  // namespace hearth
