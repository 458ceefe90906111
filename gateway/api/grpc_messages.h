#pragma once

#include "gateway/api/service.h"

// Between inference.proto and the service's own types.
namespace hearth {

namespace v1 {
class GenerateRequest;
class GenerateResponse;
class ModelInfo;
class Stats;
}  // namespace v1

// A request with no prompt, or with several kinds, is bad input.
Query read_query(const v1::GenerateRequest& request, const SamplingOptions& defaults);

// `delta` is the completion's latest, or all of them joined.
void write_response(const Completion::Delta& delta, const Completion& completion,
                    const ServedModel& model, v1::GenerateResponse& response);

void write_model_info(const ServedModel& model, v1::ModelInfo& message);
void write_stats(const ServiceStats& stats, v1::Stats& message);

}  // namespace hearth
