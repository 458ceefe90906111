#pragma once

#include <vector>

#include "common/model/profile.h"

namespace hearth {

// A choice for one layer, with its means over the tokens.
struct Candidate {
  LayerChoice choice;
  float cost = 0;    // The ffn_cost() of a token, with the predictor's.
  float fired = 0;   // The share of the neurons.
  float error = 0;   // The squared lengths of the neurons' shares that it leaves out.
  float recall = 1;  // Of the active neurons, by a predictor on held-out tokens.
};

struct LayerFit {
  LayerProfile profile;
  std::vector<Candidate> candidates;  // The first is `all`.
};

}  // namespace hearth
