#pragma once

#include "gateway/api/http/dialects/dialect.h"
#include "gateway/api/http/dialects/openai_request.h"

// What the answers of OpenAI's dialects share.
namespace hearth::http {

ReplyJson write_openai_error(const Failure& failure);

// Tokens that are not text get names that differ, since names can be the keys of an object.
std::string token_name(const Tokenizer& tokenizer, TokenId token);
// JSON has no infinity, so it is at least OpenAI's floor.
float finite_logprob(float logprob);

// The envelope, the usage and the order of a stream's chunks. A dialect supplies the one choice.
class OpenAiAnswer : public Answer {
 public:
  bool streams() const final { return streaming_.wanted; }
  bool finished() const final { return finish_.has_value(); }
  std::optional<std::string> advance() final;

 protected:
  // Takes as long as Service::begin(), and throws as it does.
  OpenAiAnswer(Service& service, Query query, Streaming streaming, std::string_view id_prefix,
               std::string_view object);

  // Keeps the news for take_choice(). Returns why the answer has ended, if it has.
  virtual std::optional<FinishReason> absorb(const Completion::Delta& delta) = 0;
  virtual bool has_news() const = 0;
  // Adds to `choice` what has not been written yet.
  virtual void take_choice(ReplyJson& choice) = 0;
  // Fills in the choice of a chunk that opens a stream, and returns whether there is one.
  virtual bool open_stream(ReplyJson& /*choice*/) const { return false; }

  const Tokenizer& tokenizer() const { return model_.text.tokenizer; }
  const std::vector<TokenId>& prompt() const { return call_->completion.prompt(); }

 private:
  std::string take_events();
  ReplyJson take_envelope(bool last);
  ReplyJson envelope(ReplyJson choices) const;
  ReplyJson usage() const;

  const ServedModel& model_;
  const Streaming streaming_;
  ReplyJson identity_;  // The members that every chunk repeats.
  std::unique_ptr<Service::Call> call_;
  bool begun_ = false;
  std::optional<FinishReason> finish_;
};

}  // namespace hearth::http
