#pragma once

#include <compare>
#include <string_view>

#include "gateway/chat/jinja/value.h"

// Python's operators. What Python refuses is bad input, and so is an integer past 64 bits.
namespace hearth::jinja {

// One of + - * / // % **
Value calculate(std::string_view operation, const Value& left, const Value& right, Budget& budget);

// One of == != < <= > >= in, or "not in".
bool compare(std::string_view operation, const Value& left, const Value& right, Budget& budget);

bool equal(const Value& left, const Value& right, Budget& budget);
std::strong_ordering order(const Value& left, const Value& right, Budget& budget);

bool is_hashable(const Value& value, Budget& budget);

// Null if there is no such key. The pointer lives as long as `members` is unchanged.
const Value* find_member(const Members& members, const Value& key, Budget& budget);
const Value* find_member(const Members& members, std::string_view key, Budget& budget);
void set_member(Members& members, const Value& key, Value value, Budget& budget);

}  // namespace hearth::jinja
