#include "gateway/chat/jinja/call.h"

#include <algorithm>

namespace hearth::jinja {

void Call::bind_into(std::span<const std::string_view> names, size_t required,
                     std::span<Argument> arguments) const {
  if (positional.size() > names.size()) {
    bad_input("'{}' with {} arguments is not supported", name, positional.size());
  }
  std::copy(positional.begin(), positional.end(), arguments.begin());
  for (const auto& [key, value] : named) {
    budget().spend(names.size());
    const size_t index = std::find(names.begin(), names.end(), key.text().view()) - names.begin();
    if (index == names.size() || arguments[index]) {
      bad_input("'{}' does not take the argument '{}' here", name, key.text().view());
    }
    arguments[index] = value;
  }
  for (size_t i = 0; i < required; ++i) {
    if (!arguments[i]) bad_input("'{}' needs {} arguments", name, required);
  }
}

const Value& Call::alone() const {
  bind_into({}, 0, {});
  return subject;
}

std::optional<std::string_view> optional_string(const Argument& argument) {
  return is_given(argument) ? std::optional(argument->text().view()) : std::nullopt;
}

Value Builtin::operator()(Call call) const {
  const Descent descent(call.runtime.depth, kMaxRenderDepth);  // `map` can call `map`.
  const auto pay_for = [&call](const Value& value) {
    call.budget().scan(value.is(Kind::kString) ? value.text().size() : 0);
  };
  pay_for(call.subject);
  for (const Value& argument : call.positional) pay_for(argument);
  for (const auto& argument : call.named) pay_for(argument.second);
  call.name = name;
  return run(call);
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

const Builtin* find_filter(std::string_view name) {
  const Builtin* filter = find_builtin(scalar_filters(), name);
  return filter == nullptr ? find_builtin(sequence_filters(), name) : filter;
}

const Builtin& filter_named(std::string_view name) {
  if (const Builtin* filter = find_filter(name)) return *filter;
  bad_input("the filter '{}' is not supported", name.substr(0, 40));
}

const Builtin& test_named(std::string_view name) {
  if (const Builtin* test = find_builtin(predicates(), name)) return *test;
  bad_input("the test '{}' is not supported", name.substr(0, 40));
}

Items pairs_of(const Members& members, Budget& budget) {
  Items pairs;
  for (const auto& [key, value] : members) {
    pairs.push_back(Value::sequence(Kind::kTuple, {key, value}, budget));
  }
  return pairs;
}

}  // namespace hearth::jinja
