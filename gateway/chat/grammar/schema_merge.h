#pragma once

#include <string>
#include <string_view>

#include "common/base/error.h"
#include "common/base/json.h"
#include "gateway/chat/call_parser.h"
#include "gateway/chat/grammar/schema.h"

namespace hearth {

// No value fits a schema, because of this keyword.
class Unsatisfiable : public Error {
 public:
  explicit Unsatisfiable(std::string_view keyword);
};

// Joins the parts of one JSON schema. What is malformed is bad input.
// Borrows its arguments. Not thread-safe.
class SchemaMerger {
 public:
  // Unless `strict`, what cannot be enforced is passed over.
  SchemaMerger(const OrderedJson& root, bool strict, SchemaBudget& budget)
      : root_(root), strict_(strict), budget_(budget) {}

  // An object that asks the same as `schema`, with no annotations, and at its top no `$ref`,
  // `allOf` or `const`. Its `type` is a list.
  OrderedJson flatten(const OrderedJson& schema, size_t depth = 0);

  // Both must be flat, and the result is.
  OrderedJson merge(OrderedJson first, const OrderedJson& second);

  // Whether no value that is written for `first` fits `second`. It may miss that. Both are flat.
  bool excludes(const OrderedJson& first, const OrderedJson& second, size_t depth = 0);

  // Throws if it is strict.
  void cannot_enforce(std::string_view keyword, std::string_view where = "") const;

 private:
  const OrderedJson& resolve(const OrderedJson& reference) const;
  void merge_keyword(OrderedJson& schema, const std::string& keyword,
                     const OrderedJson& value) const;
  void spend(const OrderedJson& schema);

  const OrderedJson& root_;
  bool strict_;
  SchemaBudget& budget_;
};

// As `type` names it. A whole number is an "integer".
std::string json_type_of(const OrderedJson& value);

// Those that a flat schema allows by `type` or `enum`. Empty for any.
JsonTypes allowed_types(const OrderedJson& schema);

// One that asks for both.
OrderedJson all_of(const OrderedJson& first, const OrderedJson& second);

}  // namespace hearth
