#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/json_field.h"
#include "gateway/text/tokenizer_spec.h"

namespace hearth {

// What a tokenizer class of transformers assumes where the files say nothing.
struct SpecialDefaults {
  std::string_view bos, eos;
  bool adds_bos = false;
};

// The settings that name the special tokens. As in transformers, special_tokens_map.json overrides
// `settings`, which is tokenizer_config.json, only if that has no added_tokens_decoder.
class TokenRoles {
 public:
  TokenRoles(const std::filesystem::path& folder, const JsonField& settings);

  JsonField operator[](std::string_view key) const {
    return older_[key].present() ? older_[key] : settings_[key];
  }

 private:
  JsonField settings_, older_;
};

// A setting such as `eos_token` holds the token's text, or an object with that as its content.
// Empty if it names none.
std::string named_text(const JsonField& setting);

// For a `spec` that has its added tokens: gives it the BOS, EOS and further special tokens that
// `settings`, which is tokenizer_config.json, and special_tokens_map.json name.
void read_token_roles(const std::filesystem::path& folder, const JsonField& settings,
                      const SpecialDefaults& defaults, TokenizerSpec& spec);

// For a folder with no tokenizer.json: gives `spec` its added tokens, BOS and EOS from
// `settings`, which is tokenizer_config.json, added_tokens.json and special_tokens_map.json.
void read_special_tokens(const std::filesystem::path& folder, const JsonField& settings,
                         const SpecialDefaults& defaults, TokenizerSpec& spec);

}  // namespace hearth
