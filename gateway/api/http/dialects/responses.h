#pragma once

#include "gateway/api/http/dialects/dialect.h"

// OpenAI's responses: a list of items in, and another out. Nothing is stored.
namespace hearth::http {

std::unique_ptr<Answer> begin_response(Service& service, const JsonField& body, Query query);

// For a request that has been read. The response repeats `settings`.
std::unique_ptr<Answer> make_response_answer(Service& service, Query query, bool streams,
                                             OrderedJson settings);

}  // namespace hearth::http
