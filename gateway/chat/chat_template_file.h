#pragma once

#include <filesystem>
#include <string>

namespace hearth {

// A template to use in place of the model's own. A plain value.
struct ChatTemplateFile {
  // The file holds a Jinja template, or JSON with one under the key `chat_template`.
  static ChatTemplateFile read(const std::filesystem::path& path);

  std::string name;
  std::string source;
};

}  // namespace hearth
