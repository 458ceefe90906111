#pragma once

#include "gateway/api/http/dialects/dialect.h"
#include "gateway/api/http/dialects/openai_request.h"

// What the answers of OpenAI's completions and chat completions share.
namespace hearth::http {

ReplyJson write_openai_error(const Failure& failure);

// Tokens that are not text get names that differ, since names can be the keys of an object.
std::string token_name(const Tokenizer& tokenizer, TokenId token);
// JSON has no infinity, so it is at least OpenAI's floor.
float finite_logprob(float logprob);

// One of an answer's choices, as a dialect writes it. Not thread-safe.
class ChoiceWriter {
 public:
  virtual ~ChoiceWriter() = default;

  // Keeps the news for take(). Returns why the choice has ended, if it has.
  virtual std::optional<FinishReason> absorb(const Completion::Delta& delta) = 0;
  virtual bool has_news() const = 0;
  // Adds to `choice` what has not been written yet.
  virtual void take(ReplyJson& choice) = 0;
  // Fills in the choice of a chunk that opens a stream, and returns whether there is one.
  virtual bool open_stream(ReplyJson& /*choice*/) const { return false; }
};

// The envelope, the usage and the order of a stream's chunks.
class OpenAiAnswer final : public Answer {
 public:
  // For the prompt with this number, which has these tokens.
  using MakeWriter =
      FunctionRef<std::unique_ptr<ChoiceWriter>(size_t, const std::vector<TokenId>&)>;

  // Takes as long as Service::begin(), and throws as it does.
  OpenAiAnswer(Service& service, Query query, Streaming streaming, std::string_view id_prefix,
               std::string_view object, MakeWriter make_writer);

  bool streams() const override { return streaming_.wanted; }
  bool finished() const override;
  std::optional<std::string> advance() override;
  std::string failure_event(const Failure& failure) override;
  Usage usage() const override;

 private:
  struct Choice {
    std::unique_ptr<Service::Call> call;
    std::unique_ptr<ChoiceWriter> writer;
    bool begun = false;
    std::optional<FinishReason> finish;
  };

  std::string take_events(size_t index);
  ReplyJson take_choice(size_t index, bool last);
  ReplyJson envelope(ReplyJson choices, bool last = false) const;
  ReplyJson write_usage() const;

  const ServedModel& model_;
  const Streaming streaming_;
  const size_t per_prompt_;
  ReplyJson identity_;  // The members that every chunk repeats.
  std::vector<Choice> choices_;
};

}  // namespace hearth::http
