#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "gateway/api/completion.h"

namespace hearth {

// The tokens and the times of one request's answers. A plain value.
struct Usage {
  // Several answers to one prompt count it once.
  void add(const Completion& completion, bool with_prompt = true);

  size_t prompt_tokens = 0;
  size_t completion_tokens = 0;
  size_t reasoning_tokens = 0;  // Of those.
  RequestCost cost;             // Its times are those of the slowest answer.
};

// Writes a line for each request, with none of its text, and counts them. Thread-safe.
class RequestLog {
 public:
  struct Entry {
    std::string_view protocol;  // "http" or "grpc".
    std::string path;           // With the method, for HTTP.
    std::string status;
    double seconds = 0;
    Usage usage;
    std::string cause;  // Of an error.
  };
  // By protocol and status.
  using Counts = std::map<std::pair<std::string, std::string>, uint64_t>;

  // The message of bad input may quote the request, so of that it gives only the field.
  static std::string cause_of(const std::exception& exception);

  void record(const Entry& entry);
  // Logs each the first time.
  void note_ignored(const std::set<std::string>& keys);

  Counts counts() const;

 private:
  mutable std::mutex mutex_;
  Counts counts_;
  std::set<std::string> ignored_;
};

}  // namespace hearth
