#include "gateway/cli/draft_choice.h"

#include <algorithm>

#include "common/base/ascii.h"
#include "common/base/log.h"
#include "common/model/damage.h"
#include "gateway/cli/commands.h"

namespace hearth {
namespace {

size_t count_named(const DraftArguments& arguments, std::string_view name) {
  return std::ranges::count(arguments.drafters, name, lower_case);
}

void set_second_model(DraftOptions& draft, ModelSource source, Model model) {
  draft.kind = model.mtp ? DraftKind::kMtp : DraftKind::kModel;
  draft.source = std::move(source);
  draft.model = std::make_shared<const Model>(std::move(model));
}

// Returns whether the model has one.
bool find_mtp_head(const std::string& typed, ModelSource source, const Model& model,
                   bool has_weights, DraftOptions& draft) {
  if (!model.may_have_mtp_head) return false;
  if (!source.synthetic_shape.empty()) {
    if (draft.automatic) return false;
  } else if (!model.holds_mtp_head) {
    if (std::filesystem::is_directory(source.path)) return false;
    const auto file = resolve_mtp_head(typed, source.path, hub_options());
    if (!file) return false;
    source.path = *file;
  }
  Model head = open_mtp_head(source, model);
  if (has_weights) check_downloads(head);
  set_second_model(draft, source, std::move(head));
  return true;
}

// Fine-tunes rename reserved tokens, add a few at the end, and pad their tables differently.
void check_vocabularies(const std::string& name, const Tokenizer& drafter, const Tokenizer& own) {
  constexpr size_t kMaxAdded = 512;
  const auto [fewer, more] = std::minmax({drafter.size(), own.size()});
  if (more - fewer > kMaxAdded) {
    bad_input("the draft model {} has another vocabulary: {} tokens, where the model has {}", name,
              drafter.size(), own.size());
  }
  for (TokenId id = 0; static_cast<size_t>(id) < fewer; ++id) {
    if (drafter.piece(id) == own.piece(id) || drafter.piece(id).empty() || own.piece(id).empty())
      continue;
    bad_input(
        "the draft model {} has another vocabulary: its token {} is '{:.40}', and the model's is "
        "'{:.40}'",
        name, id, printable(drafter.piece(id)), printable(own.piece(id)));
  }
}

void open_named_drafter(const std::string& name, const ModelSource& own, const Model& model,
                        DraftOptions& draft) {
  if (std::error_code ignored;
      name.find_first_of("/.") == name.npos && !std::filesystem::exists(name, ignored))
    bad_input("--draft is '{}'; give auto, off, ngram, mtp, hot or a model", name);
  ModelSource source{.path = resolve_model(name, hub_options())};
  if (is_mtp_head_file(source.path)) {
    source.quant = own.quant;
    return set_second_model(draft, source, open_mtp_head(source, model));
  }
  if (!own.synthetic_shape.empty())
    bad_input("a --synthetic model has no vocabulary for a draft model to share");
  Model drafter = open_model(source);
  check_vocabularies(name, load_text_model(source.path).tokenizer,
                     load_text_model(own.path).tokenizer);
  // Drafts need not be exact, and 8 bits halve their time.
  if (is_float(drafter.layers[0].matrices().front()->type)) {
    source.quant = WeightType::kQ8_0;
    drafter = open_model(source);
  }
  set_second_model(draft, source, std::move(drafter));
}

}  // namespace

void DraftArguments::check() const {
  const size_t others = drafters.size() - count_named(*this, "ngram");
  if (others > 1 ||
      (drafters.size() > 1 && count_named(*this, "auto") + count_named(*this, "off") > 0))
    bad_input("--draft is given {} times; only ngram can join another drafter", drafters.size());
  if (min_tokens > max_tokens.value_or(SIZE_MAX))
    bad_input("--draft-min is {}, which is more than --draft-max", min_tokens);
}

DraftOptions choose_drafter(const DraftArguments& arguments, const std::string& typed,
                            const ModelSource& source, const Model& model) {
  DraftOptions draft{.max_tokens = arguments.max_tokens, .min_tokens = arguments.min_tokens};
  if (arguments.max_tokens == 0U) return draft;
  for (const std::string& name : arguments.drafters) {
    const std::string word = lower_case(name);
    if (word == "auto") {
      draft.automatic = draft.ngrams = true;
      try {
        find_mtp_head(typed, source, model, arguments.has_weights, draft);
      } catch (const Error& error) {
        log::warn("{}; drafting without an MTP head", error.what());
      }
    } else if (word == "ngram") {
      draft.ngrams = true;
    } else if (word == "hot") {
      draft.kind = DraftKind::kHot;
    } else if (word == "mtp") {
      if (find_mtp_head(typed, source, model, arguments.has_weights, draft)) continue;
      bad_input(
          "--draft mtp needs an MTP head, but the model holds none and has no mtp- file beside it");
    } else if (word != "off") {
      open_named_drafter(name, source, model, draft);
      check_downloads(*draft.model);
    }
  }
  return draft;
}

}  // namespace hearth
