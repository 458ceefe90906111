#pragma once

#include <filesystem>

#include "gateway/text/tokenizer_spec.h"

namespace hearth {

class JsonField;

// Reads a Hugging Face folder's tokenizer, and those of its settings files that exist.
TextSpec read_folder_spec(const std::filesystem::path& folder);

// From the value of a `chat_template` key: a template, or several with names. With none of this
// name among those, the result is empty.
std::string read_template_setting(const JsonField& setting, std::string_view name = "default");

}  // namespace hearth
