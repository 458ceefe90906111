#pragma once

#include <memory>
#include <optional>
#include <string>

#include "gateway/api/http/logprobs_writer.h"
#include "gateway/api/http/openai_request.h"
#include "gateway/api/service.h"

namespace hearth::http {

// A generation, written as OpenAI's JSON. Destroying it cancels that. It must not outlive the
// service. Not thread-safe.
class Answer {
 public:
  // Takes as long as Service::begin(), and throws as it does.
  Answer(Service& service, OpenAiRequest request);

  bool streams() const { return format_.stream; }
  bool finished() const { return finish_.has_value(); }

  // Never waits, and gives nothing if there is no news. Otherwise: for a stream, events, perhaps
  // none; or else an empty string, until it finishes with the whole body. Throws if the generation
  // failed.
  std::optional<std::string> advance();

 private:
  void absorb(const Completion::Delta& delta);
  std::string take_events(bool first);
  std::string take_choice(std::string_view finish_reason);
  std::string chunk(std::string_view choice, std::string_view summary = {}) const;
  std::string envelope(std::string_view choices, std::string_view members) const;
  std::string_view finish_reason() const;
  std::string usage() const;
  std::string summary() const;

  const AnswerFormat format_;
  const ServedModel& model_;
  std::string echo_;
  std::unique_ptr<Service::Call> call_;
  std::string identity_;  // The members that every chunk repeats.
  std::optional<LogprobsWriter> logprobs_;
  std::string text_;  // These two have not been written yet.
  std::string reasoning_;
  bool begun_ = false;
  std::optional<FinishReason> finish_;
};

}  // namespace hearth::http
