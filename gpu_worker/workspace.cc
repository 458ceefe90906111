#include "gpu_worker/workspace.h"

#include <map>
#include <utility>

namespace hearth {

Workspace Workspace::on(Device& device, const BufferTable& table, std::byte* room) {
  static_assert(sizeof(TokenPlace) == 2 * sizeof(uint32_t) &&
                sizeof(StateRun) == 6 * sizeof(uint32_t));
  std::map<BufferId, std::byte*> addresses;
  std::map<BufferId, std::span<std::byte>> staging;
  size_t scratch_bytes = 0;
  for (const BufferSpec& row : table) {
    addresses[row.id] = room != nullptr ? std::exchange(room, room + vram_allocation(row.bytes))
                                        : device.allocate_bytes(row.bytes);
    if (row.id == BufferId::kScratch) scratch_bytes = row.bytes;
    if (row.staged) staging[row.id] = device.allocate_staging(row.bytes);
  }
  // A buffer that no layer of this model needs is null.
  const auto floats = [&](BufferId id) { return reinterpret_cast<float*>(addresses[id]); };
  using enum BufferId;
  return {.residual = {addresses[kResidual], staging[kResidual]},
          .joined = {addresses[kJoined], staging[kJoined]},
          .rotations = {addresses[kRotations], staging[kRotations]},
          .places = {addresses[kPlaces], staging[kPlaces]},
          .sparse = {addresses[kSparse], staging[kSparse]},
          .pages = {addresses[kPages], staging[kPages]},
          .ring_pages = {addresses[kRingPages], staging[kRingPages]},
          .runs = {addresses[kStateRuns], staging[kStateRuns]},
          .outputs = {addresses[kOutputs], staging[kOutputs]},
          .logits = {addresses[kLogits], staging[kLogits]},
          .normed = floats(kNormed),
          .branch = floats(kBranch),
          .queries = floats(kQueries),
          .keys = floats(kKeys),
          .values = floats(kValues),
          .attended = floats(kAttended),
          .gates = floats(kGates),
          .betas = floats(kBetas),
          .alphas = floats(kAlphas),
          .convolved = floats(kConvolved),
          .scores = floats(kScores),
          .expert_places = {addresses[kExpertPlaces], staging[kExpertPlaces]},
          .routes = {addresses[kRoutes], staging[kRoutes]},
          .route_weights = {addresses[kRouteWeights], staging[kRouteWeights]},
          .listed_tokens = {addresses[kListedTokens], staging[kListedTokens]},
          .listed_weights = {addresses[kListedWeights], staging[kListedWeights]},
          .router_logits = floats(kRouterLogits),
          .shared_weights = floats(kSharedWeights),
          .shared_output = floats(kSharedOutput),
          .missed = reinterpret_cast<uint32_t*>(addresses[kMissed]),
          .scratch = addresses[kScratch],
          .scratch_bytes = scratch_bytes};
}

}  // namespace hearth
