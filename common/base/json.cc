#include "common/base/json.h"

#include <array>
#include <limits>
#include <vector>

#include "common/base/error.h"
#include "common/base/function_ref.h"
#include "common/base/text_encoding.h"

namespace hearth {
namespace {

// Calls `visit` with the position of each character that is not part of a string.
template <typename Visit>
void for_each_outside_strings(std::string_view text, Visit visit) {
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      in_string = !in_string;
    } else if (!in_string) {
      visit(i);
    } else if (text[i] == '\\') {
      ++i;
    }
  }
}

// Scans the text, since the parser's own callback takes quadratic time on large objects.
void check_depth(std::string_view text, std::string_view name) {
  constexpr int kMaxDepth = 64;
  int depth = 0;
  for_each_outside_strings(text, [&](size_t i) {
    if (text[i] == ']' || text[i] == '}') --depth;
    if ((text[i] == '[' || text[i] == '{') && ++depth > kMaxDepth) {
      bad_input("{} nests deeper than {} levels", name, kMaxDepth);
    }
  });
}

void check_widths(const Json& value, std::string_view name) {
  constexpr size_t kMaxKeys = 2048;
  if (!value.is_structured()) return;
  if (value.is_object() && value.size() > kMaxKeys)
    bad_input("an object in {} has over {} keys", name, kMaxKeys);
  for (const Json& item : value) check_widths(item, name);
}

struct PythonNumber {
  std::string_view word;
  double value;
};

constexpr std::array<PythonNumber, 3> kPythonNumbers = {{
    {"NaN", std::numeric_limits<double>::quiet_NaN()},
    {"Infinity", std::numeric_limits<double>::infinity()},
    {"-Infinity", -std::numeric_limits<double>::infinity()},
}};

// `spell` gives the text that takes the place of each such number.
std::string respell_numbers(std::string_view text,
                            FunctionRef<std::string(const PythonNumber&)> spell) {
  std::string result;
  size_t copied = 0;
  for_each_outside_strings(text, [&](size_t i) {
    for (const PythonNumber& number : kPythonNumbers) {
      if (i < copied || text[i] != number.word[0] || !text.substr(i).starts_with(number.word)) {
        continue;
      }
      result.append(text.substr(copied, i - copied)).append(spell(number));
      copied = i + number.word.size();
    }
  });
  result.append(text.substr(copied));
  return result;
}

// The parser has no hook for other numbers, so each passes through it as a string in this form.
std::string stand_in(const PythonNumber& number) { return fmt::format("\x01{}", number.word); }

void restore_numbers(Json& value) {
  if (value.is_structured()) {
    for (Json& item : value) restore_numbers(item);
    return;
  }
  for (const PythonNumber& number : kPythonNumbers) {
    if (value == stand_in(number)) value = number.value;
  }
}

}  // namespace

Json parse_json_object(std::string_view text, std::string_view name) {
  check_depth(text, name);
  try {
    Json value = Json::parse(text);
    if (!value.is_object()) bad_input("{} does not hold a JSON object", name);
    return value;
  } catch (const Json::parse_error& error) {
    bad_input("{} is not valid JSON: it goes wrong at byte {}", name, error.byte);
  } catch (const Json::out_of_range&) {
    bad_input("{} holds a number that is out of range", name);
  }
}

OrderedJson parse_ordered_object(std::string_view text, std::string_view name) {
  check_widths(parse_json_object(text, name), name);
  return OrderedJson::parse(text);
}

Json parse_json_file(std::string_view text, std::string_view name) {
  // Zeros of the same length come first, so that an error names the file's own byte.
  const std::string strict = respell_numbers(text, [](const PythonNumber& number) {
    return fmt::format("{:^{}}", 0, number.word.size());
  });
  Json value = parse_json_object(strict, name);
  if (strict == text) return value;
  value = Json::parse(respell_numbers(
      text, [](const PythonNumber& number) { return Json(stand_in(number)).dump(); }));
  restore_numbers(value);
  return value;
}

// Of a repeated key the parser keeps the last value, so what the earlier ones note is overwritten.
JsonSources find_sources(const Json& root, std::string_view text) {
  struct Open {
    const Json* value;  // Null if the parser dropped it.
    size_t start, item_start;
    size_t index = 0;
    const Json* member = nullptr;
  };
  JsonSources sources;
  std::vector<Open> open;
  for_each_outside_strings(text, [&](size_t i) {
    if (text[i] == '{' || text[i] == '[') {
      const Json* value = open.empty() ? &root : open.back().member;
      if (const Json* list = open.empty() ? nullptr : open.back().value;
          list != nullptr && list->is_array())
        value = open.back().index < list->size() ? &(*list)[open.back().index] : nullptr;
      const bool matches =
          value != nullptr && (text[i] == '{' ? value->is_object() : value->is_array());
      open.push_back({matches ? value : nullptr, i, i + 1});
    } else if (text[i] == ',') {
      ++open.back().index;
      open.back().item_start = i + 1;
    } else if (text[i] == ':' && open.back().value != nullptr) {
      Open& object = open.back();
      const auto found = object.value->find(
          Json::parse(text.substr(object.item_start, i - object.item_start)).get<std::string>());
      object.member = found != object.value->end() ? &*found : nullptr;
    } else if (text[i] == '}' || text[i] == ']') {
      if (text[i] == '}')
        sources[open.back().value] = text.substr(open.back().start, i + 1 - open.back().start);
      open.pop_back();
    }
  });
  return sources;
}

Json read_json_object(const std::filesystem::path& path) {
  constexpr size_t kMaxBytes = size_t{256} << 20;  // The largest tokenizer.json is about 35 MB.
  return parse_json_file(read_as_utf8(path, kMaxBytes), path.native());
}

}  // namespace hearth
