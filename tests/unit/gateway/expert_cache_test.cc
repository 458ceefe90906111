#include "gateway/steps/expert_cache.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <set>

#include "common/base/file.h"

namespace hearth {
namespace {

TEST(ExpertCache, SwapsOnlyForAClearLeadAndLeavesFillingSlotsAlone) {
  ExpertCache cache(std::vector<float>{0, 0.25F, 0, 0, 0}, {1, 2}, 1);
  cache.count(std::array<uint32_t, 2>{0, 3}, 1, 1);
  const std::vector<ExpertCache::Swap> first = cache.choose(8);
  ASSERT_EQ(first.size(), 1);
  EXPECT_EQ(std::tuple(first[0].slot, first[0].expert, first[0].evicted), std::tuple(1, 3, 2));

  cache.count(std::array<uint32_t, 1>{4}, 1, 1);
  EXPECT_TRUE(cache.choose(8).empty());
  for (int token = 0; token < 9; ++token) cache.count(std::array<uint32_t, 3>{1, 2, 4}, 1, 1);
  EXPECT_TRUE(cache.choose(8).empty());
  cache.settle(1);
  EXPECT_EQ(cache.choose(8).at(0).expert, 4);

  EXPECT_EQ(cache.vacate(0), 1);
  const ExpertCache::Swap refill = cache.choose(1).at(0);
  EXPECT_EQ(std::tuple(refill.slot, refill.expert, refill.evicted),
            std::tuple(0, 1, ExpertCache::kNone));
}

TEST(ExpertCache, TakesInWhatAPromptUsed) {
  ExpertCache cache(std::vector<float>{1, 0, 0}, {0});
  std::vector<uint32_t> picks(500, 2);
  picks.back() = 1;
  cache.count(picks, picks.size(), picks.size());
  EXPECT_EQ(cache.choose(8).at(0).expert, 2);
}

struct TracedModel {
  std::string name;
  std::vector<std::string> texts;
  size_t layers, experts, picks;
  // Of a simulation with 8 swaps a token, whose uploads land a token sooner than ours.
  std::array<double, 3> percent_hit;
};

// A trace is a NumPy file of bytes, [tokens][layers][picks].
std::vector<uint32_t> read_trace(const std::filesystem::path& path, const TracedModel& model) {
  constexpr size_t kHeaderBytes = 128;
  std::vector<uint32_t> picks;
  for (const unsigned char expert : read_file(path, 1 << 20).substr(kHeaderBytes)) {
    picks.push_back(picks.size() / model.picks % model.layers * model.experts + expert);
  }
  return picks;
}

// As in a real run, a swap is chosen after one token, and fills its slot during the next.
size_t count_hits(std::span<const uint32_t> picks, size_t each_token,
                  const std::vector<float>& rates, size_t slots) {
  std::vector<uint32_t> occupants(rates.size());
  std::iota(occupants.begin(), occupants.end(), 0);
  std::ranges::stable_sort(occupants, std::greater(),
                           [&](uint32_t expert) { return rates[expert]; });
  occupants.resize(slots);
  std::set<uint32_t> hot(occupants.begin(), occupants.end());
  ExpertCache cache(rates, occupants);
  size_t hits = 0;
  for (; !picks.empty(); picks = picks.subspan(each_token)) {
    const std::vector<ExpertCache::Swap> swaps = cache.choose(8);
    for (const ExpertCache::Swap& swap : swaps) hot.erase(swap.evicted);
    for (const uint32_t expert : picks.first(each_token)) hits += hot.count(expert);
    cache.count(picks.first(each_token), 1, 1);
    for (const ExpertCache::Swap& swap : swaps) {
      hot.insert(swap.expert);
      cache.settle(swap.slot);
    }
  }
  return hits;
}

// Each text starts from the rates of the others.
double percent_hit(const TracedModel& model, std::span<const std::vector<uint32_t>> texts,
                   size_t slots) {
  const size_t each_token = model.layers * model.picks;
  size_t total = 0;
  for (const auto& text : texts) total += text.size();
  size_t hits = 0;
  for (const auto& text : texts) {
    std::vector<float> rates(model.layers * model.experts);
    const float each_pick =
        static_cast<float>(each_token) / static_cast<float>(total - text.size());
    for (const auto& other : texts) {
      for (const uint32_t expert : other) rates[expert] += &other == &text ? 0 : each_pick;
    }
    hits += count_hits(text, each_token, rates, slots);
  }
  return 100.0 * hits / total;
}

TEST(ExpertCache, ServesPublicTracesAsWellAsTheirSimulation) {
  const char* data = std::getenv("HEARTH_TEST_DATA");
  if (data == nullptr || *data == '\0') GTEST_SKIP() << "HEARTH_TEST_DATA is not set";
  for (const TracedModel& model :
       {TracedModel{"gpt-oss-120b", {"code", "summary"}, 36, 128, 4, {53.5, 73.0, 91.1}},
        TracedModel{"deepseek-v2-lite",
                    {"chat", "code", "story", "summary"},
                    26,
                    64,
                    6,
                    {27.5, 44.2, 70.3}},
        TracedModel{"olmoe-1b-7b", {"text1", "text2", "text3"}, 16, 64, 8, {41.0, 59.3, 83.3}}}) {
    std::vector<std::vector<uint32_t>> texts;
    texts.reserve(model.texts.size());
    for (const std::string& text : model.texts) {
      texts.push_back(
          read_trace(fmt::format("{}/routing/{}.{}.npy", data, model.name, text), model));
    }
    for (size_t i = 0; i < model.percent_hit.size(); ++i) {
      const size_t slots = model.layers * model.experts >> (3 - i);
      const double percent = percent_hit(model, texts, slots);
      fmt::print("{} with {} slots: {:.1f}%\n", model.name, slots, percent);
      EXPECT_GE(percent, model.percent_hit.at(i) - 2) << model.name;
    }
  }
}

}  // namespace
}  // namespace hearth
