#include "gateway/text/special_tokens.h"

#include <fmt/core.h>

#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "gateway/text/json_pipeline.h"
#include "gateway/text/json_tokens.h"

namespace hearth {
namespace {

AddedById read_listed_tokens(const std::filesystem::path& folder, const JsonField& decoder,
                             std::vector<Token>& tokens) {
  AddedById added;
  if (decoder.present()) {
    read_added_tokens_decoder(decoder, token_id_limit(tokens.size() + decoder.size()), tokens,
                              added);
    return added;
  }
  const JsonField listed = JsonField::read_if_present(folder / "added_tokens.json");
  const size_t id_limit = token_id_limit(tokens.size() + listed.size());
  listed.for_each_member([&](const std::string& text, const JsonField& number) {
    const TokenId id = read_token_id(number, id_limit);
    claim_id(number, text, id, tokens);
    added[id] = {.text = text, .id = id, .normalized = true};
  });
  return added;
}

// Makes control tokens of those that settings name. Borrows its arguments.
class SpecialMarker {
 public:
  // With `keeps_added`, a token that is added already stays as it is.
  SpecialMarker(std::vector<Token>& tokens, AddedById& added, bool keeps_added)
      : tokens_(tokens), added_(added), keeps_added_(keeps_added) {
    for (size_t id = 0; id < tokens.size(); ++id) {
      if (tokens[id].kind != Token::Kind::kUnused) ids_[tokens[id].text] = id;
    }
  }

  std::optional<TokenId> mark_if_known(const std::string& text) {
    const auto found = ids_.find(text);
    if (text.empty() || found == ids_.end()) return std::nullopt;
    const TokenId id = found->second;
    if (keeps_added_ && added_.contains(id)) return id;
    tokens_[id] = {text, Token::Kind::kControl, tokens_[id].score};
    added_.try_emplace(id, AddedToken{text, id}).first->second.normalized = false;
    return id;
  }

  // Gives the token the next id if the vocabulary lacks it, as transformers does. Returns whether
  // it had one.
  bool ensure_id(const std::string& text) {
    if (text.empty() || !ids_.try_emplace(text, tokens_.size()).second) return true;
    tokens_.emplace_back();
    return false;
  }

  std::optional<TokenId> mark(const JsonField& setting) {
    const std::string text = named_text(setting);
    ensure_id(text);
    const auto id = mark_if_known(text);
    if (id && setting.is_object() && !keeps_added_) {
      const AddedToken stated = read_added_token(setting, *id, tokens_);
      added_[*id].strips_left |= stated.strips_left;
      added_[*id].strips_right |= stated.strips_right;
      added_[*id].single_word |= stated.single_word;
    }
    return id;
  }

  // For a token that no prompt needs. Training scripts often name one that the model never had.
  void mark_minor(const JsonField& setting) {
    const std::string text = named_text(setting);
    if (!ensure_id(text)) absent_.insert(text);
    if (!keeps_added_ && !absent_.contains(text)) mark(setting);
  }

 private:
  std::vector<Token>& tokens_;
  AddedById& added_;
  bool keeps_added_;
  std::unordered_map<std::string, TokenId> ids_;
  std::unordered_set<std::string> absent_;
};

// The roles come in the order in which transformers gives ids to the tokens that lack one.
void read_roles(const TokenRoles& roles, const JsonField& settings, const SpecialDefaults& defaults,
                SpecialMarker& marker, TokenizerSpec& spec) {
  const bool has_post_processor = !spec.prefix.empty() || !spec.suffix.empty();
  const auto read_role = [&](std::string_view role, std::string_view usual, bool added_by_default,
                             std::vector<TokenId>& side) {
    std::optional<TokenId> id = marker.mark(roles[fmt::format("{}_token", role)]);
    if (!id) id = marker.mark_if_known(std::string(usual));
    if (id && !has_post_processor &&
        settings[fmt::format("add_{}_token", role)].flag_or(added_by_default)) {
      side.push_back(*id);
    }
    return id;
  };
  read_role("bos", defaults.bos, defaults.adds_bos, spec.prefix);
  if (const auto eos = read_role("eos", defaults.eos, false, spec.suffix)) {
    spec.ends.push_back(*eos);
  }
  for (const char* key : {"unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    marker.mark_minor(roles[key]);
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    const JsonField more = roles[key];
    if (more.is_list()) more.for_each_item([&](const JsonField& token) { marker.mark(token); });
    if (more.is_object()) {
      more.for_each_member([&](const std::string&, const JsonField& token) { marker.mark(token); });
    }
  }
}

}  // namespace

TokenRoles::TokenRoles(const std::filesystem::path& folder, const JsonField& settings)
    : settings_(settings),
      older_(settings["added_tokens_decoder"].present()
                 ? settings
                 : JsonField::read_if_present(folder / "special_tokens_map.json")) {}

std::string named_text(const JsonField& setting) {
  if (setting.is_zero_or_empty()) return {};
  return setting.is_text() ? setting.text() : setting["content"].text();
}

void read_token_roles(const std::filesystem::path& folder, const JsonField& settings,
                      const SpecialDefaults& defaults, TokenizerSpec& spec) {
  AddedById added;
  for (const AddedToken& token : std::exchange(spec.added, {})) added.emplace(token.id, token);
  SpecialMarker marker(spec.vocabulary.tokens, added, true);
  read_roles(TokenRoles(folder, settings), settings, defaults, marker, spec);
  for (auto& [id, token] : added) spec.added.push_back(std::move(token));
}

void read_special_tokens(const std::filesystem::path& folder, const JsonField& settings,
                         const SpecialDefaults& defaults, TokenizerSpec& spec) {
  AddedById added =
      read_listed_tokens(folder, settings["added_tokens_decoder"], spec.vocabulary.tokens);
  SpecialMarker marker(spec.vocabulary.tokens, added, false);
  read_roles(TokenRoles(folder, settings), settings, defaults, marker, spec);
  for (auto& [id, token] : added) {
    // SentencePiece sees only what lies between them, so none of them needs a space before it.
    if (spec.vocabulary.merges_by_score) token.normalized = false;
    spec.added.push_back(std::move(token));
  }
}

}  // namespace hearth
