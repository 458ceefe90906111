#pragma once

#include <string_view>

#include "common/base/error.h"
#include "common/base/json.h"

namespace hearth {

// Bounds the work on all of one request's schemas, in bytes that are copied. Not thread-safe.
class SchemaBudget {
 public:
  // Too many are bad input.
  void spend(size_t bytes) {
    spent_ += bytes;
    if (is_spent()) bad_input("the schema is too complex");
  }
  bool is_spent() const { return spent_ > size_t{24} << 20; }

 private:
  size_t spent_ = 0;
};

struct SchemaRules {
  bool strict = true;  // Otherwise a keyword that cannot be enforced is passed over.
  // For Gemma's calls, whose keys are sorted and whose strings can have no length.
  bool for_gemma = false;
};

// xgrammar ignores what it cannot enforce. This gives a schema of which it enforces every keyword,
// and whose values all fit `text`. Each part of it is {} or has `$ref` to "#/$defs/NAME", `anyOf`,
// `enum`, or one `type`. A schema that is malformed, too large or cannot be met is bad input that
// names the keyword.
OrderedJson enforceable_schema(std::string_view text, SchemaRules rules, SchemaBudget& budget);
// For a schema by itself, strictly.
OrderedJson enforceable_schema(std::string_view text);

// For a part of such a schema: what its `$ref`, if it has one, leads to.
const OrderedJson& follow_references(const OrderedJson& part, const OrderedJson& root);

}  // namespace hearth
