#include "common/base/digest.h"
#include "common/model/profile_file.h"
#include "tests/fuzz/harness.h"

namespace hearth {
namespace {

// What seeds.py makes its profiles for. The reader needs only the shapes of the FFNs.
Model model_of_seeds() {
  const Tensor matrix{.rows = 32, .columns = 32};
  Model model;
  model.layers = {{.feed_forward = FfnSpec{.gate = matrix, .up = matrix}},
                  {.feed_forward = FfnSpec{.up = matrix}}};
  return model;
}

void require_same_after_rewriting(const Profile& profile, const Model& model,
                                  const std::filesystem::path& path) {
  try {
    AtomicFile file(path);
    write_profile(profile, file);
    const Profile again = read_profile(path, model, profile.fingerprint);
    for (const QualityInfo& quality : kQualities) {
      require_property(again.mode(quality.quality).choices == profile.mode(quality.quality).choices,
                       "a rewritten profile makes the same choices");
    }
  } catch (const Error& error) {
    require_property(false, error.what());
  }
}

}  // namespace
}  // namespace hearth

// The input is a profile without its checksum, which no mutation would keep right.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace hearth;
  return try_input(data, size, [](std::string_view input, const std::filesystem::path& folder) {
    write_input(folder / "profile", std::string(input) + Digest().add(input).finish());
    const Model model = model_of_seeds();
    require_same_after_rewriting(read_profile(folder / "profile", model, "seed"), model,
                                 folder / "again");
  });
}
