#include "gateway/chat/stop_finder.h"

#include <algorithm>
#include <utility>

#include "common/base/error.h"
#include "gateway/text/unicode.h"

namespace hearth {

StopFinder::Stop::Stop(std::string stop) : text(std::move(stop)), borders(text.size() + 1) {
  if (text.empty()) bad_input("a stop string must not be empty");
  require_utf8(text, "a stop string");
  for (size_t n = 1; n < text.size(); ++n) borders[n + 1] = advance(borders[n], text[n]);
}

size_t StopFinder::Stop::advance(size_t length, char byte) const {
  while (length > 0 && text[length] != byte) length = borders[length];
  return text[length] == byte ? length + 1 : 0;
}

StopFinder::StopFinder(std::span<const std::string> stops) {
  for (const std::string& stop : stops) {
    stops_.emplace_back(stop);
    stops_.emplace_back(stop).sees_hidden = false;
  }
}

std::string StopFinder::push(std::string_view text, Visibility visibility) {
  if (stopped_) return {};
  const size_t start = held_.size();
  held_ += text;
  visibilities_.resize(held_.size(), visibility);
  size_t first_stop = held_.size();
  size_t first_partial = held_.size();
  for (Stop& stop : stops_) {
    size_t end = start;
    for (; end < held_.size() && stop.matched < stop.text.size(); ++end) {
      if (sees(stop, end)) stop.matched = stop.advance(stop.matched, held_[end]);
    }
    const bool is_whole = stop.matched == stop.text.size();
    const size_t begin = start_of_match(stop, end);
    if (is_whole && begin < first_stop) found_ = stop.text;
    size_t& first = is_whole ? first_stop : first_partial;
    first = std::min(first, begin);
  }
  stopped_ = first_stop < held_.size();
  return release(stopped_ ? first_stop : first_partial);
}

std::string StopFinder::finish() { return release(stopped_ ? 0 : held_.size()); }

size_t StopFinder::start_of_match(const Stop& stop, size_t end) const {
  if (stop.sees_hidden) return end - stop.matched;
  for (size_t left = stop.matched; left > 0;) left -= sees(stop, --end) ? 1 : 0;
  return end;
}

std::string StopFinder::release(size_t bytes) {
  std::string text;
  for (size_t i = 0; i < bytes; ++i) {
    if (visibilities_[i] == Visibility::kShown) text += held_[i];
  }
  held_.erase(0, bytes);
  visibilities_.erase(visibilities_.begin(), visibilities_.begin() + bytes);
  return text;
}

}  // namespace hearth
