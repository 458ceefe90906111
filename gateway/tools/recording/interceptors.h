#pragma once

#include <memory>

#include "gateway/tools/recording/recording.h"
#include "gateway/workers/cold_interceptor.h"

namespace hearth {

// Passes commands on to the CPU workers, and writes down each with its answer.
std::shared_ptr<ColdInterceptor> make_recording_interceptor(
    std::shared_ptr<RecordingWriter> writer);

// Answers for the CPU workers, at once.
std::shared_ptr<ColdInterceptor> make_playback_interceptor(
    std::shared_ptr<const Recording> recording);

}  // namespace hearth
