#pragma once

#include <string_view>

#include "common/base/json.h"

namespace hearth {

// A config.json may leave out whatever equals the default of its class in transformers. These are
// the defaults that differ between the classes, by model_type.
Json default_sizes(std::string_view name);

}  // namespace hearth
