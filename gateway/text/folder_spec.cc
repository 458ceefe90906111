#include "gateway/text/folder_spec.h"

#include <algorithm>
#include <system_error>

#include "common/base/error.h"
#include "common/base/json_field.h"
#include "gateway/text/end_tokens.h"
#include "gateway/text/json_tokens.h"
#include "gateway/text/older_folder.h"
#include "gateway/text/special_tokens.h"
#include "gateway/text/tekken_json.h"
#include "gateway/text/text_file.h"
#include "gateway/text/tokenizer_json.h"

namespace hearth {
namespace {

// True for a dangling link too, which then fails to open under its own name.
bool has_entry(const std::filesystem::path& path) {
  std::error_code ignored;
  return exists(symlink_status(path, ignored));
}

TokenizerSpec read_tokenizer_files(const std::filesystem::path& folder, const JsonField& settings) {
  if (has_entry(folder / "tokenizer.json")) {
    TokenizerSpec spec = read_tokenizer_json(JsonField::read(folder / "tokenizer.json"),
                                             settings["added_tokens_decoder"]);
    read_token_roles(folder, settings, {}, spec);
    return spec;
  }
  if (has_entry(folder / "tokenizer.model")) return read_sentencepiece_folder(folder, settings);
  if (has_entry(folder / "vocab.json")) return read_vocab_and_merges(folder, settings);
  if (has_entry(folder / "tekken.json")) {
    TokenizerSpec spec = read_tekken_json(JsonField::read(folder / "tekken.json"));
    read_token_roles(folder, settings, {"<s>", "</s>", true}, spec);
    return spec;
  }
  bad_input(
      "{} has no tokenizer.json, tokenizer.model, vocab.json or tekken.json; copy the tokenizer "
      "there",
      folder.string());
}

// An id past the tokenizer's may lie in the padding of the model's tables. Others, such as -1,
// never come, so that transformers runs such a folder too.
void read_end_ids(const JsonField& ids, TokenizerSpec& spec) {
  std::vector<Token>& tokens = spec.vocabulary.tokens;
  const size_t limit = token_id_limit(tokens.size());
  const auto add = [&](const JsonField& field) {
    const int64_t id = field.integer();
    if (id < 0 || static_cast<size_t>(id) >= limit) return;
    tokens.resize(std::max<size_t>(tokens.size(), id + 1));
    spec.ends.push_back(static_cast<TokenId>(id));
  };
  if (ids.is_list()) {
    ids.for_each_item(add);
  } else if (ids.present()) {
    add(ids);
  }
}

std::optional<std::string> read_chat_template(const std::filesystem::path& folder,
                                              const JsonField& setting) {
  const std::filesystem::path file = folder / "chat_template.jinja";
  if (has_entry(file)) return read_text_file(file);
  if (!setting.present()) return std::nullopt;
  return read_template_setting(setting);
}

std::string read_tool_template(const std::filesystem::path& folder, const JsonField& setting) {
  const std::filesystem::path file = folder / "additional_chat_templates/tool_use.jinja";
  if (has_entry(file)) return read_text_file(file);
  const bool has_several =
      !has_entry(folder / "chat_template.jinja") && (setting.is_list() || setting.is_object());
  return has_several ? read_template_setting(setting, "tool_use") : "";
}

std::map<std::string, std::string> read_special_texts(const std::filesystem::path& folder,
                                                      const JsonField& settings) {
  const TokenRoles roles(folder, settings);
  std::map<std::string, std::string> texts;
  for (const char* name : {"bos_token", "eos_token", "unk_token", "pad_token", "sep_token",
                           "cls_token", "mask_token"}) {
    if (std::string text = named_text(roles[name]); !text.empty()) texts[name] = std::move(text);
  }
  return texts;
}

}  // namespace

std::string read_template_setting(const JsonField& setting, std::string_view name) {
  if (!setting.present()) setting.reject("is missing");
  if (setting.is_object()) return setting.get<std::string>(name, "");
  if (!setting.is_list()) return setting.text();
  std::string source;
  setting.for_each_item([&](const JsonField& named) {
    if (named["name"].text() == name) source = named["template"].text();
  });
  return source;
}

TextSpec read_folder_spec(const std::filesystem::path& folder) {
  const JsonField settings = JsonField::read_if_present(folder / "tokenizer_config.json");
  TokenizerSpec spec = read_tokenizer_files(folder, settings);
  for (const char* name : {"generation_config.json", "config.json"}) {
    const JsonField config = JsonField::read_if_present(folder / name);
    read_end_ids(config["eos_token_id"], spec);
    read_end_ids(config["text_config"]["eos_token_id"], spec);
  }
  add_file_ends(spec);
  return {std::move(spec), read_chat_template(folder, settings["chat_template"]),
          read_special_texts(folder, settings),
          read_tool_template(folder, settings["chat_template"])};
}

}  // namespace hearth
