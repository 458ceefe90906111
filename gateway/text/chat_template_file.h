#pragma once

#include <filesystem>
#include <string>

namespace hearth {

class JsonField;

// A template to use in place of the model's own. A plain value.
struct ChatTemplateFile {
  // The file holds a Jinja template, or JSON with one under the key `chat_template`.
  static ChatTemplateFile read(const std::filesystem::path& path);

  std::string name;
  std::string source;
};

// From the value of a `chat_template` key: a template, or several with names. With no default
// among those, the result is empty.
std::string read_template_setting(const JsonField& setting);

}  // namespace hearth
