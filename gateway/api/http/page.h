#pragma once

#include <optional>
#include <string_view>

#include "common/base/clock.h"
#include "gateway/api/http/message.h"
#include "gateway/api/service.h"

// The page at /, and the figures that it shows.
namespace hearth::http {

// Nothing if the path is not that of one of its files.
std::optional<Reply> find_page_file(std::string_view path);

// Gives /stats: the speeds of the latest steps, and totals. Not thread-safe.
class LiveFigures {
 public:
  // Throws kUnavailable while the model loads.
  Reply reply(const Service& service);

 private:
  struct Window {
    void advance(const EngineStats::Phase& now);

    EngineStats::Phase start;
    EngineStats::Phase latest;  // The last stretch that had tokens.
  };

  Window prefill_, decode_;
  std::optional<Stopwatch> since_advance_;
};

}  // namespace hearth::http
