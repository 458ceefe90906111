#include "gateway/engine/checkpoints.h"

#include <algorithm>
#include <tuple>

#include "common/kernels/layout.h"

namespace hearth {

void Checkpoints::use(Entry& entry, size_t spared_tokens) {
  entry.worth = floor_ + (entry.is_fork ? 2 * kInterval : std::min(spared_tokens, kInterval));
  entry.last_use = ++uses_;
}

std::optional<Checkpoints::Found> Checkpoints::deepest(std::span<const uint64_t> pages) {
  std::optional<Found> found;
  for (size_t i = 0; i < pages.size(); ++i) {
    const auto entry = std::ranges::find(entries_, std::optional(pages[i]), &Entry::page);
    if (entry == entries_.end()) continue;
    use(*entry, (i + 1 - (found ? found->pages : 0)) * kPageTokens);
    found = {i + 1, static_cast<uint32_t>(entry - entries_.begin())};
  }
  if (found) use(entries_[found->number], kInterval);  // It is as good as new.
  return found;
}

std::optional<uint32_t> Checkpoints::reserve() {
  const auto least = std::ranges::min_element(entries_, {}, [](const Entry& entry) {
    return std::tuple(entry.reserved, entry.worth, entry.last_use);
  });
  if (least == entries_.end() || least->reserved) return std::nullopt;
  floor_ = std::max(floor_, least->worth);
  *least = {.reserved = true};
  return least - entries_.begin();
}

// A new one is where its conversation will go on, however little it adds to the one before.
void Checkpoints::attach(uint32_t number, std::optional<uint64_t> page, bool is_fork) {
  entries_[number] = {};
  if (!page || std::ranges::count(entries_, page, &Entry::page) > 0) return;
  entries_[number] = {.page = page, .is_fork = is_fork};
  use(entries_[number], kInterval);
}

}  // namespace hearth
