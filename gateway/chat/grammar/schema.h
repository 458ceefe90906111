#pragma once

#include <string_view>

#include "common/base/json.h"

namespace hearth {

struct SchemaRules {
  bool strict = true;  // Otherwise a keyword that cannot be enforced is passed over.
  // For Gemma's calls, whose keys are sorted and whose strings can have no length.
  bool for_gemma = false;
};

// xgrammar ignores what it cannot enforce. This gives a schema of which it enforces every keyword,
// and whose values all fit `text`. Each part of it is {} or has `$ref` to "#/$defs/NAME", `anyOf`,
// `enum`, or one `type`. A schema that is malformed, too large or cannot be met is bad input that
// names the keyword.
OrderedJson enforceable_schema(std::string_view text, SchemaRules rules = {});

// For a part of such a schema: what its `$ref`, if it has one, leads to.
const OrderedJson& follow_references(const OrderedJson& part, const OrderedJson& root);

}  // namespace hearth
