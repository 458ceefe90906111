#include "common/base/json.h"

#include <array>
#include <limits>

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

Json read_json_object(const std::filesystem::path& path) {
  constexpr size_t kMaxBytes = size_t{256} << 20;  // The largest tokenizer.json is about 35 MB.
  return parse_json_file(read_as_utf8(path, kMaxBytes), path.native());
}

}  // namespace hearth
