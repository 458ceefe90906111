#pragma once

#include <span>
#include <string>

#include "gateway/steps/step_record.h"

// Events for Tracer::add(). The gateway is process 1, and the workers follow it.
namespace hearth {

// Of the gateway and of these workers.
std::string trace_names(std::span<const std::string> workers);

// The step must have been timed.
std::string trace_step(const StepRecord& record);

std::string trace_sampling(uint64_t started_ns, uint64_t ended_ns, size_t drafted_tokens,
                           size_t accepted_tokens);

}  // namespace hearth
