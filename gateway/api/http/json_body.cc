#include "gateway/api/http/json_body.h"

#include "common/base/error.h"

namespace hearth::http {

JsonField parse_body(std::string_view body) {
  // Parsed, a number takes 16 bytes, and a string, a list or an object about a hundred.
  constexpr size_t kMaxItems = size_t{1} << 20;
  constexpr size_t kMaxAllocations = size_t{1} << 18;
  size_t items = 0;
  size_t allocations = 0;
  bool in_string = false;
  for (size_t i = 0; i < body.size(); ++i) {
    const char c = body[i];
    if (in_string) {
      if (c == '\\') ++i;
      in_string = c != '"';
    } else if (c == ',') {
      ++items;
    } else if (c == '"' || c == '[' || c == '{') {
      ++allocations;
      in_string = c == '"';
    }
  }
  if (items >= kMaxItems) bad_input("the request holds more than {} JSON values", kMaxItems);
  if (allocations > kMaxAllocations) {
    bad_input("the request holds more than {} strings, lists and objects", kMaxAllocations);
  }
  return JsonField::of_request(body);
}

std::string write_body(const ReplyJson& body) {
  return body.dump(-1, ' ', false, ReplyJson::error_handler_t::replace);
}

std::string write_exact(const OrderedJson& body) {
  return body.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

}  // namespace hearth::http
