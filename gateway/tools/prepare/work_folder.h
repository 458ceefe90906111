#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "gateway/tools/prepare/text_kind.h"
#include "gateway/tools/prepare/work_sizes.h"
#include "gateway/tools/replay.h"
#include "planner/fit/budget.h"
#include "planner/fit/table.h"

namespace hearth {

// Held-out tokens that belong together, and are of one kind.
struct Excerpt {
  size_t passage = 0;
  size_t first = 0;
  size_t count = 0;
  TextKind kind = TextKind::kProse;
};

// How far a run has come.
struct WorkState {
  std::string settings;  // A digest of all that the results depend on.
  WorkRates rates;
  WorkSizes sizes;  // With no tokens until the work is sized.
  std::vector<Passage> passages;
  size_t held_out_passages = 0;   // The first ones. 0 until the text is complete.
  std::vector<Excerpt> excerpts;  // They cover the held-out passages, in order.
  size_t observed_passages = 0;
  std::map<std::string, Divergences> trials;  // By a digest of what was tried.
};

// The files of one `hearth prepare`, beside its profile. They outlast the process until remove(),
// so that another run with the same settings goes on from there. Not thread-safe.
class WorkFolder {
 public:
  // Waits for any other run that has the folder. Bad input if the profile could not be written.
  WorkFolder(const std::filesystem::path& profile, const Model& model, const std::string& settings);
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;
  ~WorkFolder();

  const std::filesystem::path& path() const { return path_; }
  size_t free_bytes() const;

  // Also makes the inputs written so far safe from a power cut.
  void save() const;

  // The FFNs' inputs, as F16. `observed` is [layers][tokens][width].
  void write_inputs(size_t first_token, std::span<const float> observed);
  Table read_inputs(size_t layer, std::span<const size_t> tokens) const;

  void write_fit(size_t layer, const LayerFit& fit) const;
  std::optional<LayerFit> read_fit(const DenseLayer& layer) const;

  void remove();

  WorkState state;

 private:
  uint64_t input_offset(size_t layer, size_t token) const;
  std::filesystem::path fit_path(size_t layer) const;
  void clear() const;

  const Model& model_;
  std::filesystem::path path_;
  Descriptor lock_;
  Descriptor inputs_;
};

}  // namespace hearth
