#pragma once

#include <vector>

#include "gateway/tools/prepare/calibration.h"

// The parts of `hearth prepare` that need no workers. They hold one layer in RAM at a time.
namespace hearth {

// Each layer's thresholds and, behind a ReLU, its predictor, whose weights stay in the folder.
std::vector<LayerFit> fit_layers(const Model& model, const Calibration& calibration,
                                 const WorkFolder& folder, size_t threads, WorkProgress& progress);

// Fills in the rates and recalls that follow from each mode's choices.
void count_firing(const Model& model, const Calibration& calibration,
                  std::span<const LayerFit> fits, size_t threads, WorkProgress& progress,
                  Profile& profile);

}  // namespace hearth
