#include "gateway/text/json_pipeline.h"

#include <fmt/core.h>

#include "gateway/text/pattern.h"
#include "gateway/text/pre_tokenizers.h"

namespace hearth {
namespace {

// Visits `step` and its type; for a Sequence, the steps in its list `key`.
void for_each_step(const JsonField& step, std::string_view key,
                   FunctionRef<void(const JsonField&, const std::string&)> visit) {
  if (!step.present()) return;
  const std::string type = step["type"].text();
  if (type != "Sequence") return visit(step, type);
  step[key].for_each_item([&](const JsonField& inner) { for_each_step(inner, key, visit); });
}

void require_text(const JsonField& field, std::string_view expected) {
  if (!field.is_text() || field.text() != expected) field.unsupported();
}

void require_replacement(const JsonField& step, std::string_view from, std::string_view to) {
  require_text(step["pattern"]["String"], from);
  require_text(step["content"], to);
}

Normalization read_normalizer(const JsonField& normalizer) {
  Normalization normalization;
  for_each_step(normalizer, "normalizers", [&](const JsonField& step, const std::string& type) {
    const bool has_marks = normalization.marks_spaces || normalization.prepends_mark;
    if (type == "NFC" && !normalization.lowercase) {
      normalization.nfc = true;
    } else if (type == "NFKC" && !normalization.lowercase && !has_marks) {
      normalization.nfkc = true;
    } else if (type == "Lowercase") {
      normalization.lowercase = true;
    } else if (type == "Prepend" && !normalization.prepends_mark) {
      require_text(step["prepend"], kSpaceMark);
      normalization.prepends_mark = true;
    } else if (type == "Replace") {
      require_replacement(step, " ", kSpaceMark);
      normalization.marks_spaces = true;
    } else {
      step["type"].unsupported();
    }
  });
  return normalization;
}

SplitRule rule_with_behavior(const JsonField& step, const std::string& pattern) {
  using Cut = SplitRule::Cut;
  const std::string behavior = step["behavior"].present() ? step["behavior"].text() : "Isolated";
  const bool inverted = step["invert"].flag_or(false);
  if (behavior == "Isolated") return {pattern, Cut::kAroundMatch};
  if (behavior == "Contiguous") return {fmt::format("(?:{})++", pattern), Cut::kAroundMatch};
  if (behavior == "Removed") return {pattern, inverted ? Cut::kKeepOnlyMatch : Cut::kDropMatch};
  if (behavior == "MergedWithNext" && !inverted) return {pattern, Cut::kBeforeMatch};
  if (behavior == "MergedWithPrevious" && !inverted) return {pattern, Cut::kAfterMatch};
  step[inverted ? "invert" : "behavior"].unsupported();
}

void read_metaspace(const JsonField& step, Splitting& splitting) {
  using LeadingSpace = Splitting::LeadingSpace;
  require_text(step["replacement"], kSpaceMark);
  splitting.marks_spaces = true;
  splitting.early_rules = splitting.rules.size();
  const JsonField scheme = step["prepend_scheme"];
  if (!step["add_prefix_space"].flag_or(true)) {
    splitting.leading_space = LeadingSpace::kNever;
  } else if (!scheme.present() || scheme.text() == "always") {
    splitting.leading_space = LeadingSpace::kEveryRun;
  } else if (scheme.text() == "first") {
    splitting.leading_space = LeadingSpace::kFirstRun;
  } else {
    require_text(scheme, "never");
  }
  if (step["split"].flag_or(true)) {
    splitting.rules.push_back({std::string(kSpaceMark), SplitRule::Cut::kBeforeMatch});
  }
}

void read_byte_level_step(const JsonField& step, Splitting& splitting) {
  if (step["add_prefix_space"].flag_or(true)) {
    splitting.early_rules = splitting.rules.size();
    splitting.leading_space = Splitting::LeadingSpace::kEveryRun;
  }
  if (step["use_regex"].flag_or(true)) splitting.rules.push_back({std::string(kGpt2Words)});
}

// A step that does nothing but cut.
SplitRule read_cutting_step(const JsonField& step, const std::string& type) {
  if (type == "Digits") {
    return {step["individual_digits"].flag_or(false) ? R"(\p{N})" : R"(\p{N}+)"};
  }
  if (type == "Punctuation") return rule_with_behavior(step, std::string(kPunctuation));
  if (type != "Split") step["type"].unsupported();
  const JsonField literal = step["pattern"]["String"];
  return rule_with_behavior(
      step, literal.present() ? literal_pattern(literal.text()) : step["pattern"]["Regex"].text());
}

// Returns whether it holds ByteLevel.
bool read_pre_tokenizer(const JsonField& pre_tokenizer, Splitting& splitting) {
  bool byte_level = false;
  for_each_step(pre_tokenizer, "pretokenizers",
                [&](const JsonField& step, const std::string& type) {
                  if (byte_level) {
                    splitting.byte_rules.push_back(read_cutting_step(step, type));
                  } else if (type == "ByteLevel") {
                    read_byte_level_step(step, splitting);
                    byte_level = true;
                  } else if (type == "Metaspace" && !splitting.marks_spaces) {
                    read_metaspace(step, splitting);
                  } else {
                    splitting.rules.push_back(read_cutting_step(step, type));
                  }
                });
  return byte_level;
}

void read_template(const JsonField& step, TokenizerSpec& spec) {
  std::vector<TokenId> prefix;
  int sequences = 0;
  step["single"].for_each_item([&](const JsonField& item) {
    if (item["Sequence"].present()) {
      ++sequences;
      return;
    }
    const JsonField ids = step["special_tokens"][item["SpecialToken"]["id"].text()]["ids"];
    if (!ids.present()) ids.unsupported();
    std::vector<TokenId>& side = sequences == 0 ? prefix : spec.suffix;
    ids.for_each_item([&](const JsonField& id) {
      constexpr size_t kMaxTokens = 64;
      if (side.size() == kMaxTokens) step.reject("adds too many tokens");
      side.push_back(read_token_id(id, spec.vocabulary.tokens.size()));
    });
  });
  if (sequences != 1) step["single"].unsupported();
  spec.prefix.insert(spec.prefix.begin(), prefix.begin(), prefix.end());
}

void read_post_processor(const JsonField& processor, TokenizerSpec& spec) {
  for_each_step(processor, "processors", [&](const JsonField& step, const std::string& type) {
    if (type == "TemplateProcessing") {
      read_template(step, spec);
    } else if (type == "RobertaProcessing" || type == "BertProcessing") {
      const size_t limit = spec.vocabulary.tokens.size();
      spec.prefix.insert(spec.prefix.begin(), read_token_id(step["cls"].item(1), limit));
      spec.suffix.push_back(read_token_id(step["sep"].item(1), limit));
    } else if (type != "ByteLevel") {  // That one only moves offsets.
      step["type"].unsupported();
    }
  });
}

// Decoding follows from the alphabet, so a decoder must do no more than undo that.
void check_decoder(const JsonField& decoder, bool byte_level) {
  for_each_step(decoder, "decoders", [&](const JsonField& step, const std::string& type) {
    if (type == "Fuse") return;
    if (byte_level) {
      require_text(step["type"], "ByteLevel");
    } else if (type == "Replace") {
      require_replacement(step, kSpaceMark, " ");
    } else if (type == "Strip") {
      require_text(step["content"], " ");
      if (step["start"].integer() > 1 || step["stop"].integer() != 0) step.unsupported();
    } else if (type != "ByteFallback" && type != "Metaspace") {
      step["type"].unsupported();
    }
  });
}

}  // namespace

void read_json_pipeline(const JsonField& root, TokenizerSpec& spec) {
  spec.normalization = read_normalizer(root["normalizer"]);
  const bool byte_level = read_pre_tokenizer(root["pre_tokenizer"], spec.splitting);
  const bool marks_spaces = spec.normalization.marks_spaces || spec.splitting.marks_spaces;
  if (byte_level == marks_spaces || (byte_level && spec.normalization.prepends_mark)) {
    root["pre_tokenizer"].reject(
        "is not supported: spaces must be encoded either by ByteLevel or as in SentencePiece");
  }
  spec.vocabulary.alphabet =
      byte_level ? Vocabulary::Alphabet::kBytes : Vocabulary::Alphabet::kCharacters;
  if (byte_level) spec.vocabulary.byte_fallback = false;  // Its alphabet holds the bytes already.
  read_post_processor(root["post_processor"], spec);
  check_decoder(root["decoder"], byte_level);
}

TokenId read_token_id(const JsonField& field, size_t limit) {
  const int64_t id = field.integer();
  if (id < 0 || static_cast<size_t>(id) >= limit) {
    field.reject(fmt::format("is {}, out of range for this vocabulary", id));
  }
  return static_cast<TokenId>(id);
}

}  // namespace hearth
