#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "gateway/api/http/json_body.h"
#include "gateway/api/service.h"

// What the requests of OpenAI's dialects share, and others borrow. Ranges that do not depend on
// JSON are left to the service.
namespace hearth::http {

struct Streaming {
  bool wanted = false;
  bool with_usage = false;
};

// Fills in the query's sampling, its ends and its user.
void read_options(const JsonField& body, const SamplingOptions& defaults, Query& query);

// For completions and chat completions: that, the number of answers and their format.
Streaming read_openai_request(const JsonField& body, const SamplingOptions& defaults, Query& query);

// A string, or a list of parts that hold text. Other parts, such as images, are refused.
std::string text_of(const JsonField& content, std::string_view separator = "\n");

// The template's arguments, and the switches for reasoning that clients put at the top.
void read_template_options(const JsonField& body, Conversation& conversation);

// A last message that is the assistant's is a start for the answer. An empty one is dropped.
void continue_last_message(Conversation& conversation);

std::optional<int64_t> integer_within(const JsonField& field, int64_t min, int64_t max);
std::vector<TokenId> token_ids_of(const JsonField& list);

// Accepts these members of `object`, whatever they hold.
void ignore(const JsonField& object, std::initializer_list<std::string_view> keys);
// The field must be absent or hold one of the values.
void allow_only(const JsonField& field, std::initializer_list<Json> values);

}  // namespace hearth::http
