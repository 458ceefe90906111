#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/base/json_field.h"

namespace hearth::http {

// It keeps the order of an object's members, which ranks the likeliest tokens, and writes only the
// digits that a float has.
using ReplyJson = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool,
                                       int64_t, uint64_t, float>;

// A request's body, which must be an object, and which the result borrows. One that would take far
// more memory once parsed is bad input.
JsonField parse_body(std::string_view body);

// As one line. Bytes that are not UTF-8 become U+FFFD.
std::string write_body(const ReplyJson& body);
// The same, where numbers need all their digits.
std::string write_exact(const OrderedJson& body);

}  // namespace hearth::http
