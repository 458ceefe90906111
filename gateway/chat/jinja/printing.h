#pragma once

#include <string>

#include "gateway/chat/jinja/value.h"

// Values as Python prints them. One that it would print by its address is bad input.
namespace hearth::jinja {

void append_str(const Value& value, Text& out, Budget& budget);
Text to_str(const Value& value, Budget& budget);

std::string float_repr(double number);

// format % arguments, with %s, %r, %d and %%.
Value format_percent(const Text& format, const Items& arguments, Budget& budget);

// format.format(...), with {}, {0} and {name}.
Value format_braces(const Text& format, const Items& positional, const Members& named,
                    Budget& budget);

}  // namespace hearth::jinja
