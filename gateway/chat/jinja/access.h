#pragma once

#include <string_view>

#include "gateway/chat/jinja/call.h"

// Looking into values, as Jinja's immutable sandbox does. What is not there is undefined.
namespace hearth::jinja {

// value.name: a method of that name, or else a member.
Value get_attribute(const Value& value, std::string_view name, Runtime& runtime);

// value[key]: a member or an item, or else a method of that name.
Value get_item(const Value& value, const Value& key, Runtime& runtime);

// value[start:stop:step], with none for a part that is left out.
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step,
                Budget& budget);

}  // namespace hearth::jinja
