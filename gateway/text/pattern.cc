#include "gateway/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <new>
#include <vector>

#include "common/base/error.h"
#include "common/base/utf8.h"

namespace hearth {
namespace {

template <typename T>
std::unique_ptr<T, void (*)(T*)> own(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

[[noreturn]] void refuse_syntax(std::string_view syntax) {
  bad_input("the pre-tokenizer's pattern uses '{:.40}', which is not supported", syntax);
}

// Removes the escape that starts `rest`, and returns it as PCRE2 needs it.
std::string take_escape(std::string_view& rest, bool in_class) {
  // PCRE2's own \s also matches U+180E, which Unicode no longer counts as white space.
  constexpr std::string_view kWhiteSpace = R"(\t-\r\x{85}\p{Z})";
  const char letter = rest.size() > 1 ? rest[1] : '\0';
  const bool braced = (letter == 'p' || letter == 'P' || letter == 'x') && rest.substr(2, 1) == "{";
  const std::string_view escape =
      rest.substr(0, braced ? std::min(rest.find('}'), rest.size()) + 1 : 2);
  rest.remove_prefix(escape.size());

  if (letter == 's') return in_class ? std::string(kWhiteSpace) : fmt::format("[{}]", kWhiteSpace);
  if (letter == 'S' && !in_class) return fmt::format("[^{}]", kWhiteSpace);
  if (letter == 'u' && rest.size() >= 4) {
    const std::string_view digits = rest.substr(0, 4);
    rest.remove_prefix(digits.size());
    return fmt::format(R"(\x{{{}}})", digits);
  }
  if (letter == 'p' || letter == 'P') {
    if (!braced) refuse_syntax(escape);
    // A longer name is a script's. Bare, it would also match what other scripts share with it.
    if (escape.size() > std::string_view(R"(\p{Lu})").size()) {
      return fmt::format("{}sc:{}", escape.substr(0, 3), escape.substr(3));
    }
  } else if (std::isalnum(static_cast<unsigned char>(letter)) != 0 &&
             std::string_view("dDfnrtx").find(letter) == std::string_view::npos) {
    refuse_syntax(escape);
  }
  return std::string(escape);
}

void refuse_any(std::string_view rest, std::initializer_list<std::string_view> forms) {
  for (const std::string_view form : forms) {
    if (rest.starts_with(form)) refuse_syntax(form);
  }
}

std::string take_literal(std::string_view& rest) {
  const std::string_view character = rest.substr(0, utf8_prefix(rest).bytes);
  rest.remove_prefix(character.size());
  return std::string(character);
}

// Removes the class that starts `rest`. PCRE2 has no nested ones, so their members join it.
std::string take_class(std::string_view& rest) {
  refuse_any(rest, {"[]", "[^]"});
  std::string members = take_literal(rest);
  for (int depth = 1; depth > 0 && !rest.empty();) {
    refuse_any(rest, {"&&", "[^", "[:", "[]", "[-", "-["});
    if (depth > 1) refuse_any(rest, {"-]", "]-"});
    if (rest[0] == '[' || rest[0] == ']') {
      depth += rest[0] == '[' ? 1 : -1;
      rest.remove_prefix(1);
      if (depth == 0) members += ']';
    } else {
      members += rest[0] == '\\' ? take_escape(rest, true) : take_literal(rest);
    }
  }
  return members;
}

// The length of the count, such as {1,3}, that starts `rest`, or else 0.
size_t count_length(std::string_view rest) {
  const size_t end = rest.starts_with('{') ? rest.find_first_not_of("0123456789,", 1) : 0;
  return end > 1 && end < rest.size() && rest[end] == '}' ? end + 1 : 0;
}

std::string translate_pattern(std::string_view rest) {
  std::string translated;
  std::vector<size_t> groups;  // Where those that are still open start.
  size_t atom = 0;             // Where the last thing that a count can repeat starts.
  while (!rest.empty()) {
    refuse_any(rest, {"{,", "(?m", "(*"});
    if (const size_t length = count_length(rest)) {
      translated += rest.substr(0, length);
      rest.remove_prefix(length);
      // To Oniguruma this plus repeats the count, and to PCRE2 it would make it possessive.
      if (rest.starts_with('+')) translated.insert(atom, "(?:") += ')';
      continue;
    }
    atom = translated.size();
    if (rest[0] == '(') groups.push_back(atom);
    if (rest[0] == ')' && !groups.empty()) {
      atom = groups.back();
      groups.pop_back();
    }
    if (rest[0] == '[') {
      translated += take_class(rest);
    } else {
      translated += rest[0] == '\\' ? take_escape(rest, false) : take_literal(rest);
    }
  }
  return translated;
}

}  // namespace

Pattern::Pattern(std::string_view source) {
  const std::string translated = "(*LF)" + translate_pattern(source);
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &error_offset, nullptr);
  if (code == nullptr) {
    bad_input("the pre-tokenizer's pattern '{:.80}' is not valid: {}", source,
              pcre2_message(error));
  }
  code_ = own(code, pcre2_code_free);
  // Where executable memory is forbidden this fails, and the interpreter does the matching.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
}

void Pattern::for_each_match(std::string_view text,
                             FunctionRef<void(size_t begin, size_t end)> visit) const {
  const auto match = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // Room to step back through the whole text a few times, but not for runaway backtracking.
  pcre2_set_match_limit(context.get(), std::min<size_t>(1'000'000 + 16 * text.size(), UINT32_MAX));
  constexpr uint32_t kMaxHeapKib = 256 << 10;  // A repeated group keeps a frame for each turn.
  pcre2_set_heap_limit(context.get(), kMaxHeapKib);
  const auto search = [&](size_t from, uint32_t options) {
    // The UTF check would read the rest of the text again for every match.
    return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                       options | PCRE2_NO_UTF_CHECK, match.get(), context.get());
  };
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  for (size_t from = 0; from < text.size();) {
    int result = search(from, 0);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(from, PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH) return;
    if (result < 0) {
      bad_input("the pre-tokenizer's pattern cannot split this text: {}", pcre2_message(result));
    }
    visit(bounds[0], bounds[1]);
    from = bounds[1];
    if (bounds[0] == from && from < text.size()) from += utf8_prefix(text.substr(from)).bytes;
  }
}

std::string literal_pattern(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (std::ispunct(static_cast<unsigned char>(byte)) != 0) pattern += '\\';
    pattern += byte;
  }
  return pattern;
}

}  // namespace hearth
