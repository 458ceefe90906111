#include "gateway/chat/jinja/printing.h"

#include <charconv>
#include <cmath>

#include "gateway/chat/jinja/operators.h"
#include "gateway/chat/jinja/strings.h"

namespace hearth::jinja {
namespace {

void append_string_repr(const Text& text, Text& out) {
  const bool doubled = text.view().find('\'') != kNowhere && text.view().find('"') == kNowhere;
  const std::string_view quote = doubled ? "\"" : "'";
  out.append(quote);
  append_rewritten(text, out, [quote](char32_t character, size_t, std::string& escape) {
    const auto code = static_cast<uint32_t>(character);
    if (const size_t named = std::u32string_view(U"\t\n\r\\").find(character); named != kNowhere) {
      escape = {'\\', "tnr\\"[named]};
    } else if (code == static_cast<uint32_t>(quote[0])) {
      escape = {'\\', quote[0]};
    } else if (!is_python_printable(character)) {
      escape = code < 0x100     ? fmt::format("\\x{:02x}", code)
               : code < 0x10000 ? fmt::format("\\u{:04x}", code)
                                : fmt::format("\\U{:08x}", code);
    }
  });
  out.append(quote);
}

void append_repr(const Value& value, Text& out, Budget& budget) {
  budget.spend(2);
  std::string_view separator;
  switch (value.kind()) {
    case Kind::kUndefined: return out.append("Undefined");
    case Kind::kNone: return out.append("None");
    case Kind::kBool: return out.append(value.is_true() ? "True" : "False");
    case Kind::kInteger: return out.append(std::to_string(value.whole()));
    case Kind::kFloat: return out.append(float_repr(value.number()));
    case Kind::kString:
      budget.scan(value.text().size());
      if (value.is_markup()) out.append("Markup(");
      append_string_repr(value.text(), out);
      return out.append(value.is_markup() ? ")" : "");
    case Kind::kList:
    case Kind::kTuple:
      out.append(value.is(Kind::kList) ? "[" : "(");
      for (const Value& item : value.items()) {
        out.append(std::exchange(separator, ", "));
        append_repr(item, out, budget);
      }
      return out.append(value.is(Kind::kList) ? "]" : value.items().size() == 1 ? ",)" : ")");
    case Kind::kDict:
      out.append("{");
      for (const auto& [key, item] : value.members()) {
        out.append(std::exchange(separator, ", "));
        append_repr(key, out, budget);
        out.append(": ");
        append_repr(item, out, budget);
      }
      return out.append("}");
    default: bad_input("printing {} is not supported", value.type_name());
  }
}

// `field` is what stands between the braces.
const Value& format_argument(std::string_view field, size_t& next, const Items& positional,
                             const Members& named, Budget& budget) {
  if (field.find_first_of("!:.[{") != kNowhere) {
    bad_input("the format '{{{}}}' is not supported", field.substr(0, 40));
  }
  size_t index = field.empty() ? next++ : kNowhere;
  if (field.find_first_not_of("0123456789") == kNowhere) {
    std::from_chars(field.data(), field.data() + field.size(), index);
  }
  const Value* value =
      index < positional.size() ? &positional[index] : find_member(named, field, budget);
  if (value == nullptr) bad_input("format has no argument for '{{{}}}'", field.substr(0, 40));
  return *value;
}

}  // namespace

std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".ei") == kNowhere ? text + ".0" : text;
}

void append_str(const Value& value, Text& out, Budget& budget) {
  if (value.is(Kind::kString)) {
    budget.copy(value.text().footprint());
    out.append(value.text());
  } else if (!value.is(Kind::kUndefined)) {
    append_repr(value, out, budget);
  }
}

Text to_str(const Value& value, Budget& budget) {
  Text text;
  append_str(value, text, budget);
  return text;
}

Value format_percent(const Text& format, const Items& arguments, Budget& budget) {
  budget.scan(format.size());
  const std::string_view view = format.view();
  Text out;
  size_t used = 0;
  size_t done = 0;
  for (size_t at = view.find('%'); at != kNowhere; at = view.find('%', done)) {
    out.append(format, done, at);
    const std::string_view code = view.substr(at, 2);
    done = at + code.size();
    if (code == "%%") {
      out.append(format, at, at + 1);
    } else if (code != "%s" && code != "%r" && code != "%d") {
      bad_input("the format '{}' is not supported", view.substr(at, 6));
    } else if (used == arguments.size()) {
      bad_input("a format has too few arguments");
    } else if (code == "%s") {
      append_str(arguments[used++], out, budget);
    } else {
      const Value& argument = arguments[used++];
      append_repr(code == "%d" ? Value::integer(argument.whole()) : argument, out, budget);
    }
  }
  if (used < arguments.size()) bad_input("a format has too many arguments");
  out.append(format, done, view.size());
  return Value::string(std::move(out), budget);
}

Value format_braces(const Text& format, const Items& positional, const Members& named,
                    Budget& budget) {
  const std::string_view view = format.view();
  Text out;
  size_t next = 0;
  size_t done = 0;
  for (size_t at = view.find_first_of("{}"); at != kNowhere; at = view.find_first_of("{}", done)) {
    out.append(format, done, at);
    if (at + 1 < view.size() && view[at + 1] == view[at]) {
      out.append(format, at, at + 1);
      done = at + 2;
      continue;
    }
    const size_t end = view.find('}', at);
    if (end == at || end == kNowhere) bad_input("a format has a single '{}'", view[at]);
    append_str(format_argument(view.substr(at + 1, end - at - 1), next, positional, named, budget),
               out, budget);
    done = end + 1;
  }
  out.append(format, done, view.size());
  return Value::string(std::move(out), budget);
}

}  // namespace hearth::jinja
