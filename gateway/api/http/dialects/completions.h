#pragma once

#include "gateway/api/http/dialects/dialect.h"

namespace hearth::http {

// OpenAI's legacy completions: text or token ids in, and text out.
std::unique_ptr<Answer> begin_completion(Service& service, const JsonField& body, Query query);

}  // namespace hearth::http
