#pragma once

#include "gateway/api/http/dialects/dialect.h"

namespace hearth::http {

// OpenAI's chat completions: messages in, and a message or its deltas out.
std::unique_ptr<Answer> begin_chat(Service& service, const JsonField& body, Query query);

}  // namespace hearth::http
