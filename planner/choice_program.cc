#include "planner/choice_program.h"

#include <CbcModel.hpp>
#include <CbcSOS.hpp>
#include <CoinPackedMatrix.hpp>
#include <OsiClpSolverInterface.hpp>
#include <algorithm>
#include <numeric>

#include "common/base/arithmetic.h"
#include "planner/greedy_choice.h"

namespace hearth {
namespace {

using Option = ChoiceProgram::Option;

constexpr size_t kCoarseOptions = 24;
constexpr int kMaxWork = 1'000'000;  // Nodes of the search, times columns.

// Leaves out each option that a smaller one matches in every other respect.
Offers useful_options(const ChoiceProgram& program) {
  size_t max_ram = 0;
  for (const std::vector<Option>& part : program.parts) {
    max_ram += std::ranges::max(part, {}, &Option::ram).ram;
  }
  Offers offers;
  for (const std::vector<Option>& part : program.parts) {
    std::vector<size_t> sorted(part.size());
    std::iota(sorted.begin(), sorted.end(), 0);
    std::ranges::stable_sort(sorted, {}, [&](size_t i) { return part[i].vram; });
    std::vector<size_t>& kept = offers.emplace_back();
    for (const size_t i : sorted) {
      const Option* last = kept.empty() ? nullptr : &part[kept.back()];
      const bool matched = last != nullptr && last->on_gpu == part[i].on_gpu &&
                           last->seconds <= part[i].seconds &&
                           (max_ram <= program.ram || last->ram <= part[i].ram);
      if (!matched) kept.push_back(i);
    }
  }
  return offers;
}

// The ends of a part's range, where its time jumps, a grid, and the surroundings of a choice.
Offers thin_out(const Offers& offers, const std::optional<std::vector<size_t>>& around) {
  constexpr size_t kEnds = 3;
  Offers thinned(offers.size());
  for (size_t part = 0; part < offers.size(); ++part) {
    const std::vector<size_t>& all = offers[part];
    const size_t step = ceil_div(all.size(), kCoarseOptions);
    const size_t centre = around ? std::ranges::find(all, (*around)[part]) - all.begin() : 0;
    for (size_t i = 0; i < all.size(); ++i) {
      const bool wanted = i % step == 0 || (i + step >= centre && i <= centre + step);
      if (wanted || i < kEnds || i + kEnds >= all.size()) thinned[part].push_back(all[i]);
    }
  }
  return thinned;
}

// A column for each offer, and then one for each layer that is 1 if it is on the GPU. Time and
// sizes are scaled to be near 1 for a part.
class Formulation {
 public:
  Formulation(const ChoiceProgram& program, const Offers& offers, size_t spare_bytes)
      : program_(program), offers_(offers) {
    const size_t parts = offers.size();
    const size_t layers = program.layers;
    const double bytes = std::max(1.0, static_cast<double>(program.vram) / parts);
    for (size_t part = 0; part < parts; ++part) {
      unit_seconds_ += program.parts[part][offers[part].back()].seconds / parts;
    }
    const auto limit = [&](size_t most) { return (most - std::min(most, spare_bytes)) / bytes; };
    const int vram_row = add_rows(1, 0, limit(program.vram));
    const int ram_row = add_rows(1, 0, std::min(1e20, limit(program.ram)));
    const int one_option_rows = add_rows(parts, 1, 1);
    const int on_gpu_rows = add_rows(layers, 0, 0);
    const int order_rows = add_rows(layers, -1, 1);
    for (size_t part = 0; part < parts; ++part) {
      for (const size_t number : offers[part]) {
        const Option& option = program.parts[part][number];
        costs_.push_back(option.seconds / unit_seconds_);
        set(vram_row, option.vram / bytes);
        set(ram_row, option.ram / bytes);
        set(one_option_rows + part, 1);
        if (part < layers && option.on_gpu) set(on_gpu_rows + part, 1);
      }
    }
    for (size_t layer = 0; layer < layers; ++layer) {
      costs_.push_back(0);
      set(on_gpu_rows + layer, -1);
      set(order_rows + layer, 1);
      if (layer > 0) set(order_rows + layer - 1, -1);
      if (layer + 1 < layers) row_most_[order_rows + layer] = 0;
    }
  }

  // Looks only for what is faster than `to_beat`.
  std::optional<std::vector<size_t>> solve(double to_beat) const {
    const auto columns = static_cast<int>(costs_.size());
    const int first_layer_column = columns - static_cast<int>(program_.layers);
    CoinPackedMatrix matrix(true, rows_.data(), columns_.data(), values_.data(), values_.size());
    matrix.setDimensions(static_cast<int>(row_least_.size()), columns);
    const std::vector<double> zeros(columns, 0);
    const std::vector<double> ones(columns, 1);
    OsiClpSolverInterface solver;
    solver.messageHandler()->setLogLevel(0);
    solver.loadProblem(matrix, zeros.data(), ones.data(), costs_.data(), row_least_.data(),
                       row_most_.data());
    for (int column = first_layer_column; column < columns; ++column) solver.setInteger(column);

    CbcModel model(solver);
    model.setLogLevel(0);
    model.setNumberStrong(0);
    model.setNumberBeforeTrust(0);
    model.setMaximumNodes(kMaxWork / columns);
    model.setCutoff(to_beat / unit_seconds_);
    model.setCutoffIncrement(1e-9);
    model.setIntegerTolerance(1e-9);
    add_option_sets(model);
    model.branchAndBound();
    const double* best = model.bestSolution();
    if (best == nullptr) return std::nullopt;
    std::vector<size_t> choice;
    for (const std::vector<size_t>& part : offers_) {
      choice.push_back(part[std::max_element(best, best + part.size()) - best]);
      best += part.size();
    }
    return choice;
  }

 private:
  int add_rows(size_t count, double least, double most) {
    row_least_.insert(row_least_.end(), count, least);
    row_most_.insert(row_most_.end(), count, most);
    return static_cast<int>(row_least_.size() - count);
  }

  // In the latest column.
  void set(size_t row, double value) {
    if (value == 0) return;
    rows_.push_back(static_cast<int>(row));
    columns_.push_back(static_cast<int>(costs_.size() - 1));
    values_.push_back(value);
  }

  // As ordered sets, so that a branch halves a part's options instead of ruling out one. They come
  // after the layers' devices.
  void add_option_sets(CbcModel& model) const {
    int next = 0;
    std::vector<CbcSOS> sets;
    sets.reserve(offers_.size());
    std::vector<CbcObject*> objects;
    for (const std::vector<size_t>& part : offers_) {
      std::vector<int> members(part.size());
      std::iota(members.begin(), members.end(), next);
      next += static_cast<int>(part.size());
      const std::vector<double> weights(members.begin(), members.end());
      CbcSOS& set =
          sets.emplace_back(&model, members.size(), members.data(), weights.data(), sets.size(), 1);
      set.setPriority(2000);
      objects.push_back(&set);
    }
    model.addObjects(static_cast<int>(objects.size()), objects.data());
  }

  const ChoiceProgram& program_;
  const Offers& offers_;
  double unit_seconds_ = 1e-12;
  std::vector<double> costs_, row_least_, row_most_, values_;
  std::vector<int> rows_, columns_;
};

}  // namespace

ChoiceProgram::Option ChoiceProgram::total(const std::vector<size_t>& choice) const {
  Option sum;
  for (size_t part = 0; part < choice.size(); ++part) {
    const Option& option = parts[part][choice[part]];
    sum = {sum.seconds + option.seconds, sum.vram + option.vram, sum.ram + option.ram};
  }
  return sum;
}

bool ChoiceProgram::allows(const std::vector<size_t>& choice) const {
  const Option sum = total(choice);
  return sum.vram <= vram && sum.ram <= ram;
}

std::optional<std::vector<size_t>> solve_program(const ChoiceProgram& program) {
  const Offers useful = useful_options(program);
  auto start = choose_greedily(program, useful);
  const double to_beat = start ? program.total(*start).seconds : 1e9;
  const Offers offers = thin_out(useful, start);
  // CBC keeps its limits only to within a tolerance, so its answer is checked in whole bytes.
  for (size_t spare_bytes = 0; spare_bytes <= program.vram; spare_bytes = 16 * spare_bytes + 1) {
    auto choice = Formulation(program, offers, spare_bytes).solve(to_beat);
    if (!choice || program.total(*choice).seconds >= to_beat) break;
    if (program.allows(*choice)) return choice;
  }
  return start;
}

}  // namespace hearth
