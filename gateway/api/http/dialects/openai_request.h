#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "gateway/api/http/json_body.h"
#include "gateway/api/service.h"

// What the requests of OpenAI's dialects share. Ranges that do not depend on JSON are left to the
// service.
namespace hearth::http {

struct Streaming {
  bool wanted = false;
  bool with_usage = false;
};

// Fills in the query's options and its user.
Streaming read_openai_request(const JsonField& body, const SamplingOptions& defaults, Query& query);

// Last of all. It passes over options that cannot change the answer, and over the values with which
// others ask for nothing.
void refuse_unknown_options(const JsonField& body);

std::optional<int64_t> integer_within(const JsonField& field, int64_t min, int64_t max);
std::vector<TokenId> token_ids_of(const JsonField& list);

// Accepts these members of `object`, whatever they hold.
void ignore(const JsonField& object, std::initializer_list<std::string_view> keys);
// The field must be absent or hold one of the values.
void allow_only(const JsonField& field, std::initializer_list<Json> values);

}  // namespace hearth::http
