#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "gateway/chat/jinja/budget.h"
#include "gateway/chat/jinja/text.h"

namespace hearth::jinja {

class Value;
using Items = std::vector<Value>;
using Members = std::vector<std::pair<Value, Value>>;  // In the order of insertion.

enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInteger,
  kFloat,
  kString,
  kList,
  kTuple,
  kRange,
  kView,       // What keys(), values() and items() return.
  kGenerator,  // What map, select and the like return: true even if empty, and without a length.
  kDict,
  kNamespace,  // This and the rest are handles to what the renderer owns.
  kLoop,
  kMacro,
  kFunction,
  kMethod,  // Looked up and not called.
};

// A Python value. Copies share their data, which never changes, so a value holds no cycle and can
// be read from any thread; only a generator, which stays within one rendering, notes its use.
// Asking for what its kind does not have is bad input.
class Value {
 public:
  Value() = default;  // Undefined.
  static Value undefined(std::string_view name);
  static Value none() { return handle(Kind::kNone, 0); }
  static Value boolean(bool flag) { return handle(Kind::kBool, flag ? 1 : 0); }
  static Value integer(int64_t number) { return handle(Kind::kInteger, number); }
  static Value real(double number);
  static Value string(Text text);
  static Value string(Text text, Budget& budget);
  static Value markup(Text text, Budget& budget);  // From `safe`: escapes what is added to it.
  static Value sequence(Kind kind, Items items, Budget& budget);
  static Value dict(Members members, Budget& budget);  // The keys must differ.
  static Value handle(Kind kind, int64_t number);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_whole() const { return is(Kind::kBool) || is(Kind::kInteger); }
  bool is_number() const { return is_whole() || is(Kind::kFloat); }
  bool is_markup() const { return is(Kind::kString) && number_ != 0; }
  bool is_indexable() const { return kind_ >= Kind::kList && kind_ <= Kind::kRange; }
  bool has_items() const { return kind_ >= Kind::kList && kind_ <= Kind::kGenerator; }
  bool is_true() const;

  int64_t whole() const;
  double number() const;
  int64_t id() const { return number_; }  // Of a handle.
  const Text& text() const;
  const Items& items() const;
  const Members& members() const;

  size_t length(Budget& budget) const;

  // What a loop over it visits, as a value that has items.
  Value iterate(Budget& budget) const;

  std::string_view type_name() const;

  // Throws "`needed` is needed, and not ...", or says what is undefined.
  [[noreturn]] void mismatch(std::string_view needed) const;

 private:
  Kind kind_ = Kind::kUndefined;
  uint8_t depth_ = 0;
  int64_t number_ = 0;
  std::shared_ptr<const void> data_;
};

}  // namespace hearth::jinja
