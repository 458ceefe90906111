#pragma once

#include <array>
#include <deque>
#include <optional>
#include <span>
#include <string_view>

#include "gateway/chat/jinja/value.h"

// How filters, tests, methods and functions are found and called.
namespace hearth::jinja {

// What one rendering owns besides its variables. Not thread-safe.
struct Runtime {
  Budget budget;
  std::deque<Members> namespaces;  // By handle, so that one that holds itself is still freed.
  size_t depth = 0;
};

// What the template's own raise_exception() throws.
class Rejection : public Error {
 public:
  explicit Rejection(std::string_view message) : Error(ErrorCode::kBadInput, message) {}
};

using Argument = std::optional<Value>;

struct Call {
  Runtime& runtime;
  Value subject;  // Before the dot or the bar.
  Items positional;
  Members named;
  std::string_view name;

  Budget& budget() const { return runtime.budget; }
  Value string(Text text) const { return Value::string(std::move(text), budget()); }
  Value sequence(Kind kind, Items items) const {
    return Value::sequence(kind, std::move(items), budget());
  }

  // The arguments for these parameters, of which the first `required` must be given. One without
  // a name can only be given by position.
  template <typename... Names>
  std::array<Argument, sizeof...(Names)> bind(size_t required, Names... names) const {
    std::array<Argument, sizeof...(Names)> arguments;
    bind_into(std::array<std::string_view, sizeof...(Names)>{names...}, required, arguments);
    return arguments;
  }
  void bind_into(std::span<const std::string_view> names, size_t required,
                 std::span<Argument> arguments) const;

  // The subject of a call that takes no arguments.
  const Value& alone() const;
};

inline bool is_set(const Argument& argument) { return argument && argument->is_true(); }
inline bool is_given(const Argument& argument) { return argument && !argument->is(Kind::kNone); }
std::optional<std::string_view> optional_string(const Argument& argument);

struct Builtin {
  std::string_view name;
  Value (*run)(const Call&);

  // Also pays for one pass over the strings that it is given.
  Value operator()(Call call) const;
};

// Tables that live as long as the program.
std::span<const Builtin> scalar_filters();
std::span<const Builtin> sequence_filters();
std::span<const Builtin> predicates();
std::span<const Builtin> functions();
std::span<const Builtin> methods_of(Kind kind);

// Null if there is none.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_filter(std::string_view name);

// An unknown name is bad input.
const Builtin& filter_named(std::string_view name);
const Builtin& test_named(std::string_view name);

// Tuples of key and value.
Items pairs_of(const Members& members, Budget& budget);

}  // namespace hearth::jinja
