#include "planner/choice_program.h"

#include <gtest/gtest.h>

#include <cmath>

#include "common/base/random.h"

namespace hearth {
namespace {

// Infinite if the choice breaks a rule.
double time_of(const ChoiceProgram& program, const std::vector<size_t>& choice) {
  ChoiceProgram::Option total;
  for (size_t part = 0; part < choice.size(); ++part) {
    const ChoiceProgram::Option& option = program.parts[part].at(choice[part]);
    if (part < program.layers && total.on_gpu && !option.on_gpu) return INFINITY;
    total = {total.seconds + option.seconds, total.vram + option.vram, total.ram + option.ram,
             option.on_gpu};
  }
  return total.vram <= program.vram && total.ram <= program.ram ? total.seconds : INFINITY;
}

double least_time_by_brute_force(const ChoiceProgram& program) {
  std::vector<size_t> choice(program.parts.size());
  double least = INFINITY;
  for (size_t part = 0; part < choice.size();) {
    least = std::min(least, time_of(program, choice));
    for (part = 0; part < choice.size() && ++choice[part] == program.parts[part].size();)
      choice[part++] = 0;
  }
  return least;
}

ChoiceProgram random_program(Random& random, size_t unit) {
  ChoiceProgram program{.layers = 1 + random.next() % 4};
  for (size_t part = 0; part <= program.layers; ++part) {
    std::vector<ChoiceProgram::Option>& options = program.parts.emplace_back(2 + random.next() % 6);
    for (ChoiceProgram::Option& option : options) {
      option = {1e-3 * random.uniform(), (1 + random.next() % 20) * unit + random.next() % 3,
                random.next() % 20 * unit, true};
    }
    options[0] = {2e-3 * random.uniform(), 0, 20 * unit, false};
  }
  program.vram = random.next() % 50 * unit + random.next() % 3;
  if (random.next() % 2 == 0) program.ram = (10 + random.next() % 70) * unit;
  return program;
}

TEST(ChoiceProgram, EqualsBruteForce) {
  Random random(1);
  size_t solvable = 0;
  for (int i = 0; i < 500; ++i) {
    const ChoiceProgram program = random_program(random, 1000);
    const double least = least_time_by_brute_force(program);
    const auto choice = solve_program(program);
    ASSERT_EQ(choice.has_value(), std::isfinite(least)) << "program " << i;
    if (!choice) continue;
    ASSERT_NEAR(time_of(program, *choice), least, 1e-9) << "program " << i;
    ++solvable;
  }
  EXPECT_GT(solvable, 300);
  EXPECT_LT(solvable, 500);
}

// Here a byte is far below the solver's tolerance.
TEST(ChoiceProgram, KeepsItsLimitsToTheByte) {
  Random random(2);
  for (int i = 0; i < 300; ++i) {
    ChoiceProgram program = random_program(random, size_t{1} << 32);
    program.ram = ChoiceProgram().ram;
    const auto choice = solve_program(program);
    ASSERT_TRUE(choice) << "program " << i;
    ASSERT_TRUE(std::isfinite(time_of(program, *choice))) << "program " << i;
  }
}

}  // namespace
}  // namespace hearth
