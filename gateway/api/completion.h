#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gateway/chat/grammar/answer_grammar.h"
#include "gateway/chat/grammar/compiler.h"
#include "gateway/chat/text_stream.h"
#include "gateway/engine/engine.h"

namespace hearth {

// What a caller asks of one generation. inference.proto documents each field.
struct CompletionOptions {
  static constexpr size_t kMaxStops = 64;  // Strings, and as many ids.
  static constexpr size_t kMaxStopBytes = 1024;

  // More than kMaxStops are bad input.
  static void check_stop_count(size_t count);

  std::optional<size_t> max_tokens;
  SamplingOptions sampling;
  std::vector<std::string> stops;
  std::vector<TokenId> stop_ids;
  bool ignore_eos = false;
  std::optional<size_t> logprobs;
  std::optional<size_t> prompt_logprobs;
  bool is_chat = false;           // The prompt ends where an assistant's answer begins.
  bool splits_reasoning = false;  // Otherwise it is part of the text, with its tags.
  bool continues = false;         // The prompt ends within an assistant's answer.
  AnswerRules rules;
  std::shared_ptr<const CompiledGrammar> grammar;  // That of the rules, if they have one.
  // The rest goes into the Request.
  std::string client;
  CallerHooks hooks;
  size_t tenant = 0;
  uint64_t prefix_scope = 0;
  size_t system_tokens = 0;
};

// `prefix` and 24 random hexadecimal digits.
std::string random_id(std::string_view prefix);

// A request to the engine, read as text. Destroying it cancels the request. Borrows the
// text model, which must outlive the engine. Not thread-safe.
class Completion {
 public:
  // Its texts are whole characters, so they may lag behind `tokens`.
  struct Delta : AnswerParts {
    std::vector<TokenId> tokens;
    std::vector<TokenLogprobs> logprobs;         // One for each of `tokens`, if asked for.
    std::vector<TokenLogprobs> prompt_logprobs;  // For the prompt's next tokens, if asked for.
    std::optional<FinishReason> finish;

    bool empty() const { return tokens.empty() && prompt_logprobs.empty() && !finish; }
    void append(const Delta& next);
  };

  // Throws bad input for a request that is wrong, and kExhausted if the queue is full.
  Completion(Engine& engine, const TextModel& text, std::vector<TokenId> prompt,
             CompletionOptions options);
  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;
  ~Completion() { generation_->cancel(); }

  // All that is new, which at the timeout may be nothing. Call it until a delta has `finish`.
  // Throws if the request failed, but only when nothing else is new. A waiting request may still
  // fail with kExhausted, if its client has more than its share of a full queue.
  Delta next(std::chrono::milliseconds timeout = std::chrono::seconds(1));

  const std::vector<TokenId>& prompt() const { return prompt_; }

  // These are of the calls of next() so far.
  std::optional<FinishReason> finish() const { return finish_; }
  std::optional<ErrorCode> failure() const { return failure_; }
  size_t completion_tokens() const { return completion_tokens_; }
  const RequestCost& cost() const { return cost_; }
  // It has made tool calls, and has ended by itself.
  bool ended_with_calls() const { return has_called_ && finish_ == FinishReason::kStop; }
  const std::string& stop_string() const { return text_.stop_string(); }  // That ended it.
  size_t reasoning_tokens() const { return reasoning_tokens_; }

 private:
  Generation::Update wait(std::chrono::milliseconds timeout);

  const TextModel& model_;
  bool is_constrained_;
  bool has_called_ = false;
  size_t reasoning_tokens_ = 0;
  std::vector<TokenId> prompt_;
  TextStream text_;
  size_t completion_tokens_ = 0;
  RequestCost cost_;
  std::optional<FinishReason> finish_;
  std::optional<ErrorCode> failure_;
  std::shared_ptr<Generation> generation_;
};

}  // namespace hearth
