#include "gateway/chat/jinja/text.h"

#include <algorithm>

#include "gateway/chat/jinja/budget.h"

namespace hearth::jinja {

std::span<const Text::Range> Text::ranges_from(size_t offset) const {
  const auto ends_before = [offset](const Range& range) { return range.end <= offset; };
  return {std::partition_point(input_.begin(), input_.end(), ends_before), input_.end()};
}

Origin Text::origin_at(size_t offset) const {
  const std::span<const Range> ranges = ranges_from(offset);
  return !ranges.empty() && ranges[0].begin <= offset ? Origin::kInput : Origin::kTemplate;
}

Text Text::slice(size_t begin, size_t end) const {
  Text part;
  part.append(*this, begin, end);
  return part;
}

void Text::append(std::string_view bytes, Origin origin) {
  if (bytes.size() > kMaxTextBytes - size()) {
    bad_input("a text is longer than {} bytes", kMaxTextBytes);
  }
  const auto begin = static_cast<uint32_t>(size());
  bytes_ += bytes;
  if (origin == Origin::kTemplate || bytes.empty()) return;
  if (input_.empty() || input_.back().end != begin) input_.push_back({begin, begin});
  input_.back().end = static_cast<uint32_t>(size());
}

void Text::append(const Text& other, size_t begin, size_t end) {
  const auto append_until = [&](size_t stop, Origin origin) {
    stop = std::clamp(stop, begin, end);
    append(other.view().substr(begin, stop - begin), origin);
    begin = stop;
  };
  for (const Range& range : other.ranges_from(begin)) {
    if (range.begin >= end) break;
    append_until(range.begin, Origin::kTemplate);
    append_until(range.end, Origin::kInput);
  }
  append_until(end, Origin::kTemplate);
}

}  // namespace hearth::jinja
