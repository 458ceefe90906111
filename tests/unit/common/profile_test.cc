#include <gtest/gtest.h>

#include <cmath>

#include "common/model/fingerprint.h"
#include "common/model/profile_file.h"
#include "common/model/tensor_reader.h"
#include "tests/support/expect_error.h"
#include "tests/support/numbers.h"

namespace hearth {
namespace {

class Profiles : public testing::Test {
 protected:
  Profiles() {
    const std::vector<float> halves(736, 0.5F);
    for (size_t layer = 0; layer < 3; ++layer) {
      profile.layers.push_back({.magnitudes = std::vector<float>(736, 2)});
      for (Mode& mode : profile.modes) {
        mode.choices.emplace_back();
        mode.rates.push_back({halves, halves});
        mode.recalls.push_back(1);
      }
    }
    profile.layers[1].thresholding = {true, std::vector<float>(736, 3), std::vector<float>(736, 4)};
    profile.layers[2].predictor = {
        random_tensor(WeightType::kQ8_0, 64, 288, 1), random_tensor(WeightType::kF32, 1, 64, 2),
        random_tensor(WeightType::kQ4_0, 736, 64, 3), random_tensor(WeightType::kF32, 1, 736, 4)};
    profile.mode(Quality::kFast).choices = {
        {}, {Selector::kThreshold, 0.1F}, {Selector::kPredictor, -1.5F}};
  }

  void write() const {
    AtomicFile file(path);
    write_profile(profile, file);
  }

  testing::AssertionResult is_refused(std::string_view word) const {
    return fails_with(ErrorCode::kBadInput, {word}, [&] { read_profile(path, model, "abc"); });
  }

  TemporaryFolder folder;
  std::filesystem::path path = folder.path() / "profile";
  Model model = open_model({.synthetic_shape = "tiny"});
  Profile profile{.fingerprint = "abc", .quant = WeightType::kQ4_0, .tokens = 99};
};

TEST_F(Profiles, ComeBackWhole) {
  write();
  const Profile read = read_profile(path, model, "abc");
  EXPECT_EQ(read.quant, WeightType::kQ4_0);
  EXPECT_EQ(read.mode(Quality::kFast).choices, profile.mode(Quality::kFast).choices);
  EXPECT_EQ(read.layers[1].thresholding.lead_weights, profile.layers[1].thresholding.lead_weights);
  EXPECT_EQ(read_floats(read.layers[2].predictor.expand),
            read_floats(profile.layers[2].predictor.expand));
  AtomicFile again(folder.path() / "again");
  write_profile(read, again);
  EXPECT_EQ(read_file(folder.path() / "again", 1 << 20), read_file(path, 1 << 20));
}

TEST_F(Profiles, AnyChangedByteOrLengthIsRefused) {
  write();
  const std::string whole = read_file(path, 1 << 20);
  Random random(1);
  for (int i = 0; i < 60; ++i) {
    std::string damaged = whole;
    const size_t at = i < 4 ? whole.size() - 1 - i : random.next() % whole.size();
    if (i % 2 == 0) {
      damaged[at] ^= 1;
    } else {
      damaged.resize(at);
    }
    write_file_atomically(path, damaged);
    ASSERT_TRUE(is_refused(path.native())) << at;
  }
}

TEST_F(Profiles, ContentThatCouldNotRunIsRefusedThoughItsSealIsGood) {
  const Profile good = profile;
  const auto refuses = [&](std::string_view word, auto change) {
    profile = good;
    change();
    write();
    return is_refused(word);
  };
  EXPECT_TRUE(refuses("another model", [&] { profile.fingerprint = "abd"; }));
  EXPECT_TRUE(refuses("fast.blk.2.selector", [&] { profile.layers[2].predictor = {}; }));
  EXPECT_TRUE(refuses("exact.blk.1.selector", [&] {
    profile.modes[0].choices[1] = {Selector::kThreshold, 1};
  }));
  EXPECT_TRUE(refuses("threshold", [&] { profile.modes[2].choices[1].threshold = NAN; }));
  EXPECT_TRUE(
      refuses("down_weights", [&] { profile.layers[1].thresholding.down_weights[5] = -1; }));
  EXPECT_TRUE(refuses("shape", [&] { profile.layers[0].magnitudes.resize(704); }));
}

// Stored profiles hold this sum, so a change to how it is made would orphan every one of them.
TEST(Fingerprint, StaysWhatItWasInVersionOne) {
  ThreadPool pool(2);
  Model model = open_model({.synthetic_shape = "tiny"});
  const std::string original = compute_fingerprint(model, pool);
  EXPECT_EQ(original, "5aed828b764aebc5e7b6199427fb320222ef3303b8516ae89f54474938a6398d");
  ++model.layers[2].norms.ffn.gain.offset;
  EXPECT_NE(compute_fingerprint(model, pool), original);
}

}  // namespace
}  // namespace hearth
