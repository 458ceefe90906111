#include "gateway/chat/chat_template_file.h"

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/json_field.h"
#include "gateway/text/folder_spec.h"
#include "gateway/text/text_file.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

// Jinja takes any text, so the wrapping of a template would silently become part of every prompt.
std::string unwrap_template(const std::string& text, const std::filesystem::path& path) {
  if (path.extension() == ".yaml" || path.extension() == ".yml") {
    bad_input("{} is YAML; save the template alone, as Jinja", path.string());
  }
  const std::string_view trimmed = trim_right(trim_left(text));
  // A template's braces open a tag, an expression or a comment.
  const bool is_object = trimmed.starts_with('{') && trimmed.find_first_of("%{#", 1) != 1;
  if (trimmed.starts_with("```") && trimmed.ends_with("```")) {
    bad_input("{} is a block of Markdown; take away its first and its last line", path.string());
  }
  if (trimmed.starts_with('"') && Json::accept(trimmed)) return Json::parse(trimmed);
  if (is_object || trimmed.find("\"chat_template\":") != std::string_view::npos ||
      trimmed.starts_with("\"chat_template\"")) {
    return read_template_setting(JsonField::parse(text, path)["chat_template"]);
  }
  return text;
}

}  // namespace

ChatTemplateFile ChatTemplateFile::read(const std::filesystem::path& path) {
  return {path.string(), unwrap_template(read_text_file(path), path)};
}

}  // namespace hearth
