#pragma once

#include <memory>
#include <string_view>

#include "gateway/chat/jinja/value.h"

namespace hearth::jinja {

struct Block;

// A template, rendered as by Jinja2 with the settings of transformers. What is not implemented is
// refused. Errors are bad input and, except a Rejection, name the line if there is one. Immutable
// and thread-safe; copies share their syntax tree.
class Template {
 public:
  explicit Template(std::string_view source);

  // The keys of `variables` are strings. Of two that are the same, the first counts.
  Text render(const Members& variables, Budget budget = Budget()) const;

 private:
  std::shared_ptr<const Block> root_;
};

}  // namespace hearth::jinja
