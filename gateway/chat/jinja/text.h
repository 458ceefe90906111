#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hearth::jinja {

// Only the template's own text may spell a control token.
enum class Origin { kTemplate, kInput };

// Valid UTF-8 that knows the origin of each byte. A plain value. Growing past kMaxTextBytes is bad
// input.
class Text {
 public:
  struct Range {
    uint32_t begin;
    uint32_t end;
  };

  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::kTemplate) {
    append(bytes, origin);
  }

  std::string_view view() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  size_t footprint() const { return size() + input_.size() * sizeof(Range); }

  // The bytes that came from input: in order, not empty, and not touching.
  std::span<const Range> input_ranges() const { return input_; }
  Origin origin_at(size_t offset) const;

  Text slice(size_t begin, size_t end) const;
  void append(std::string_view bytes, Origin origin = Origin::kTemplate);
  void append(const Text& other) { append(other, 0, other.size()); }
  void append(const Text& other, size_t begin, size_t end);

 private:
  std::span<const Range> ranges_from(size_t offset) const;

  std::string bytes_;
  std::vector<Range> input_;
};

}  // namespace hearth::jinja
