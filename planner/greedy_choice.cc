#include "planner/greedy_choice.h"

#include <algorithm>

namespace hearth {
namespace {

// From one option of a part to a larger and faster one.
struct Upgrade {
  size_t part, from, to;
  double seconds_per_byte;
};

// Along the lower convex hull of a part's options, so that each saves less per byte than the last.
void add_upgrades(const ChoiceProgram& program, size_t part, const std::vector<size_t>& offered,
                  std::vector<Upgrade>& upgrades) {
  const std::vector<ChoiceProgram::Option>& options = program.parts[part];
  const size_t first = upgrades.size();
  const auto upgrade = [&](size_t from, size_t to) {
    return Upgrade{part, from, to,
                   (options[from].seconds - options[to].seconds) /
                       std::max<double>(1, options[to].vram - options[from].vram)};
  };
  for (size_t i = 1; i < offered.size(); ++i) {
    Upgrade next = upgrade(upgrades.size() > first ? upgrades.back().to : offered[0], offered[i]);
    if (next.seconds_per_byte <= 0) continue;
    for (; upgrades.size() > first && upgrades.back().seconds_per_byte <= next.seconds_per_byte;
         upgrades.pop_back()) {
      next = upgrade(upgrades.back().from, offered[i]);
    }
    upgrades.push_back(next);
  }
}

class GreedyFill {
 public:
  GreedyFill(const ChoiceProgram& program, const Offers& offers)
      : program_(program), on_gpu_(offers), off_gpu_(offers) {
    for (size_t part = 0; part < offers.size(); ++part) {
      if (part < program.layers) {
        std::erase_if(on_gpu_[part], [&](size_t i) { return !program.parts[part][i].on_gpu; });
        std::erase_if(off_gpu_[part], [&](size_t i) { return program.parts[part][i].on_gpu; });
      }
      add_upgrades(program, part, on_gpu_[part], upgrades_);
    }
    std::ranges::stable_sort(upgrades_, std::greater(), &Upgrade::seconds_per_byte);
  }

  std::optional<std::vector<size_t>> from_layer(size_t first_gpu_layer) const {
    std::vector<size_t> choice;
    for (size_t part = 0; part < on_gpu_.size(); ++part) {
      const std::vector<size_t>& allowed = (part < first_gpu_layer ? off_gpu_ : on_gpu_)[part];
      if (allowed.empty()) return std::nullopt;
      choice.push_back(allowed[0]);
    }
    size_t used = program_.total(choice).vram;
    const auto try_option = [&](size_t part, size_t option) {
      const ChoiceProgram::Option& now = program_.parts[part][choice[part]];
      const ChoiceProgram::Option& then = program_.parts[part][option];
      if (then.seconds >= now.seconds || used - now.vram + then.vram > program_.vram) return;
      used += then.vram - now.vram;
      choice[part] = option;
    };
    for (const Upgrade& upgrade : upgrades_) {
      if (choice[upgrade.part] == upgrade.from) try_option(upgrade.part, upgrade.to);
    }
    for (size_t part = first_gpu_layer; part < choice.size(); ++part) {
      for (const size_t option : on_gpu_[part]) try_option(part, option);
    }
    return program_.allows(choice) ? std::optional(choice) : std::nullopt;
  }

 private:
  const ChoiceProgram& program_;
  Offers on_gpu_, off_gpu_;  // A part that is no layer has all of its offers in both.
  std::vector<Upgrade> upgrades_;
};

}  // namespace

std::optional<std::vector<size_t>> choose_greedily(const ChoiceProgram& program,
                                                   const Offers& offers) {
  const GreedyFill fill(program, offers);
  std::optional<std::vector<size_t>> best;
  for (size_t first_gpu_layer = 0; first_gpu_layer <= program.layers; ++first_gpu_layer) {
    auto choice = fill.from_layer(first_gpu_layer);
    if (choice && (!best || program.total(*choice).seconds < program.total(*best).seconds))
      best = std::move(choice);
  }
  return best;
}

}  // namespace hearth
