#include "gateway/chat/call_parser.h"

#include <utility>

#include "common/base/json.h"

namespace hearth {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr size_t kMaxNameBytes = 256;

std::string_view past_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kSpace), text.size()));
}

bool is_only_text(const JsonTypes& types) { return types.size() == 1 && types.contains("string"); }

// It is a string unless it reads as a value of another type that is allowed.
std::string raw_value_as_json(std::string_view raw, const JsonTypes& types) {
  std::string json;
  std::string_view rest = raw;
  LooseJson().read(rest, json, true);
  const Json value =
      past_space(rest).empty() ? Json::parse(json, nullptr, false) : Json(Json::value_t::discarded);
  const bool is_allowed = types.empty() || types.contains(value.type_name()) ||
                          (value.is_number_integer() && types.contains("integer"));
  if (!value.is_discarded() && !value.is_string() && (is_allowed || !types.contains("string")))
    return json;
  json = '"';
  append_json_escaped(raw, json);
  return json + '"';
}

}  // namespace

CallParser::CallParser(const CallSyntax& syntax, ToolSignatures tools, bool only_at_start)
    : syntax_(&syntax), tools_(std::move(tools)), only_at_start_(only_at_start) {}

AnswerParts CallParser::push(std::string_view text) {
  held_ += text;
  std::string_view rest = held_;
  AnswerParts parts;
  while (step(rest, parts)) {
  }
  held_.erase(0, held_.size() - rest.size());
  return parts;
}

AnswerParts CallParser::finish() {
  AnswerParts parts;
  std::string_view rest = held_;
  std::string json;
  if (place_ == Place::kArguments) json_.read(rest, json, true);
  if (place_ == Place::kValue) append_json_escaped(rest, json);
  if (!json.empty()) add_arguments(json, parts);
  if (place_ == Place::kOpening || (place_ == Place::kText && calls_ == 0) ||
      (place_ == Place::kText && !past_space(rest).empty()))
    parts.text = held_;
  held_.clear();
  return parts;
}

bool CallParser::step(std::string_view& rest, AnswerParts& parts) {
  switch (place_) {
    case Place::kText: return read_text(rest, parts);
    case Place::kOnlyText: parts.text += std::exchange(rest, {}); return false;
    case Place::kOpening: return read_opening(rest, parts);
    case Place::kArguments: {
      std::string json;
      if (json_.read(rest, json)) place_ = Place::kClosing;
      add_arguments(std::move(json), parts);
      return place_ == Place::kClosing;
    }
    case Place::kParameters: return read_parameters(rest, parts);
    case Place::kValue: return read_value(rest, parts);
    case Place::kClosing: {
      const Match closing = match(syntax_->after_arguments(), rest);
      if (closing != Match::kNotYet)
        place_ = closing == Match::kYes ? Place::kAfterCall : Place::kText;
      return closing != Match::kNotYet;
    }
    case Place::kAfterCall: return read_after_call(rest, parts);
  }
  return false;
}

bool CallParser::read_text(std::string_view& rest, AnswerParts& parts) {
  size_t start = only_at_start_ ? 0 : std::string_view::npos;
  size_t certain = rest.size();
  for (const std::string& trigger : syntax_->triggers()) {
    start = std::min(start, rest.find(trigger));
    certain = std::min(certain, before_possible(trigger, rest).size());
  }
  const bool opens = start != std::string_view::npos;
  std::string_view text = rest.substr(0, opens ? start : certain);
  text = text.substr(0, text.find_last_not_of(kSpace) + 1);
  parts.text += text;
  rest.remove_prefix(text.size());
  if (opens) place_ = Place::kOpening;
  return opens;
}

bool CallParser::read_opening(std::string_view& rest, AnswerParts& parts) {
  Match opening = begin_call(syntax_->open, rest, parts);
  if (opening == Match::kNo && !syntax_->other_trigger.empty()) {
    opening = begin_call(
        std::string(syntax_->other_trigger).append(syntax_->open.substr(syntax_->trigger().size())),
        rest, parts);
  }
  if (opening == Match::kNo) {
    const size_t length = only_at_start_ ? 0 : rest.size() - past_space(rest).size() + 1;
    parts.text += rest.substr(0, length);
    rest.remove_prefix(length);
    place_ = only_at_start_ ? Place::kOnlyText : Place::kText;
  }
  return opening != Match::kNotYet;
}

bool CallParser::read_after_call(std::string_view& rest, AnswerParts& parts) {
  Match next = begin_call(syntax_->separator, rest, parts);
  if (next != Match::kNo) return next == Match::kYes;
  next = match(syntax_->close, rest);
  if (next != Match::kNotYet) place_ = Place::kText;
  only_at_start_ = false;
  return next != Match::kNotYet;
}

CallParser::Match CallParser::begin_call(std::string_view before, std::string_view& rest,
                                         AnswerParts& parts) {
  std::string_view after = rest;
  const Match head = match(std::string(before).append(syntax_->before_arguments()), after);
  if (head != Match::kYes) return head;
  if (!tools_.contains(name_)) return Match::kNo;
  if (past_space(after).empty()) return Match::kNotYet;
  rest = past_space(after);
  const bool is_tagged = syntax_->arguments == CallSyntax::Arguments::kTagged;
  parts.add({calls_++, name_, is_tagged ? "{" : ""});
  place_ = is_tagged ? Place::kParameters : Place::kArguments;
  json_ = {};
  parameters_ = 0;
  return Match::kYes;
}

bool CallParser::read_parameters(std::string_view& rest, AnswerParts& parts) {
  const Match parameter = match(syntax_->before_value(), rest);
  if (parameter == Match::kNotYet) return false;
  if (parameter == Match::kNo) {
    add_arguments("}", parts);
    place_ = Place::kClosing;
    return true;
  }
  const auto& known = tools_.at(name_);
  const auto found = known.find(known.contains(key_) ? key_ : "");
  types_ = found != known.end() ? found->second : JsonTypes();
  std::string json = parameters_++ == 0 ? "\"" : ", \"";
  append_json_escaped(key_, json);
  add_arguments(json + (is_only_text(types_) ? "\": \"" : "\": "), parts);
  value_begun_ = false;
  place_ = Place::kValue;
  return true;
}

// A line break that the syntax puts on either side of a value is not part of it.
bool CallParser::read_value(std::string_view& rest, AnswerParts& parts) {
  if (rest.empty()) return false;
  if (!std::exchange(value_begun_, true) && syntax_->before_value().ends_with('\n') &&
      rest[0] == '\n')
    rest.remove_prefix(1);
  const std::string_view tag = syntax_->value_end();
  // In a list or an object, a string may hold that tag.
  std::string_view after = rest;
  const bool nests = past_space(rest).starts_with('[') || past_space(rest).starts_with('{');
  if (std::string ignored;
      nests && !types_.empty() && !types_.contains("string") && !LooseJson().read(after, ignored))
    return false;
  const size_t end = rest.find(tag, rest.size() - after.size());
  const bool ends = end != std::string_view::npos;
  if (!ends && !is_only_text(types_)) return false;
  std::string_view raw = ends ? rest.substr(0, end) : before_possible(tag, rest);
  if (syntax_->after_value().starts_with('\n') && raw.ends_with('\n')) raw.remove_suffix(1);
  std::string json;
  if (is_only_text(types_)) {
    append_json_escaped(raw, json);
    if (ends) json += '"';
  } else {
    json = raw_value_as_json(raw, types_);
  }
  add_arguments(std::move(json), parts);
  rest.remove_prefix(ends ? end + tag.size() : raw.size());
  if (ends) place_ = Place::kParameters;
  return ends;
}

// White space counts on neither side, but that after the pattern's end is left in `rest`.
CallParser::Match CallParser::match(std::string_view pattern, std::string_view& rest) {
  std::string_view text = rest;
  for (pattern = past_space(pattern); !pattern.empty(); pattern = past_space(pattern)) {
    text = past_space(text);
    if (text.empty()) return Match::kNotYet;
    if (pattern[0] != '$') {
      if (text[0] != pattern[0]) return Match::kNo;
      text.remove_prefix(1);
      pattern.remove_prefix(1);
      continue;
    }
    const char kind = pattern[1];
    pattern.remove_prefix(2);
    const auto belongs = [&](char c) {
      return kind == 'K' ? c != pattern[0] : is_name_character(c);
    };
    const size_t length = std::ranges::find_if_not(text, belongs) - text.begin();
    if (length == 0 || length > kMaxNameBytes) return Match::kNo;
    if (length == text.size()) return Match::kNotYet;
    if (kind != 'I') (kind == 'N' ? name_ : key_) = text.substr(0, length);
    text.remove_prefix(length);
  }
  rest = text;
  return Match::kYes;
}

}  // namespace hearth
