#pragma once

#include <string_view>

#include "gateway/api/service.h"

namespace hearth::http {

enum class Endpoint { kChat, kCompletions };

// How an answer is to be written.
struct AnswerFormat {
  Endpoint endpoint = Endpoint::kChat;
  bool stream = false;
  bool stream_usage = false;
  bool logprobs = false;
  bool echo = false;
  bool lists_end_token = false;  // The query ignores end tokens only so that one is returned.
};

struct OpenAiRequest {
  Query query;
  AnswerFormat format;
};

// What is malformed or not supported is bad input that names the field. Ranges that do not depend
// on JSON are left to the service.
OpenAiRequest parse_openai_request(Endpoint endpoint, std::string_view body,
                                   const SamplingOptions& defaults);

}  // namespace hearth::http
