#pragma once

#include "gateway/api/http/dialects/dialect.h"

// Anthropic's messages: blocks of text, thinking, tool calls and their results.
namespace hearth::http {

std::unique_ptr<Answer> begin_message(Service& service, const JsonField& body, Query query);
std::unique_ptr<Answer> count_message_tokens(Service& service, const JsonField& body, Query query);

// For a request that has been read.
std::unique_ptr<Answer> make_message_answer(Service& service, Query query, bool streams,
                                            bool shows_thinking);
ReplyJson write_anthropic_error(const Failure& failure);

}  // namespace hearth::http
