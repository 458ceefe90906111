#include "gateway/hub/gguf_choice.h"

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "common/base/ascii.h"
#include "common/base/error.h"

namespace hearth::hub {
namespace {

// Q4_K_M as in llama.cpp, then gpt-oss's own type, the neighbours, the larger, the older, the
// smaller, and floats. A bare Q4 is how PowerInfer's repositories name theirs.
constexpr std::array<std::string_view, 26> kPreferredTags = {
    "Q4_K_M", "MXFP4",  "Q4_K", "Q4_K_S", "Q5_K_M", "Q5_K", "Q5_K_S", "Q6_K",   "Q8_0",
    "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_1",   "Q5_0",   "Q5_1", "Q4",     "Q3_K_L", "Q3_K_M",
    "Q3_K",   "Q3_K_S", "Q2_K", "F16",    "FP16",   "BF16", "F32",    "FP32"};

// Draft heads for speculative decoding, and importance matrices. They lie beside a model, often
// under its name and tag.
constexpr std::array<std::string_view, 5> kCompanionWords = {"mtp", "dflash", "eagle3", "dspark",
                                                             "imatrix"};
// Publishers' own variants of a type, such as UD-Q4_K_M.
constexpr std::array<std::string_view, 4> kVariantWords = {"ud", "ad", "ap", "i1"};

std::vector<std::string> words_of(std::string_view path) {
  std::vector<std::string> words;
  for (const std::string_view word : split(path, "/-._ ")) words.push_back(lower_case(word));
  return words;
}

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool is_variant_word(std::string_view word) { return std::ranges::count(kVariantWords, word) > 0; }

// A version may follow, which DFlash2 has.
bool is_companion_word(std::string_view word) {
  return std::ranges::any_of(kCompanionWords, [&](std::string_view known) {
    return word == known || (word.starts_with(known) && parse_count(word.substr(known.size())));
  });
}

// Whole models have names like m-MTP-Q8_0 and m-Q8_0-imatrix too, so those are in doubt.
enum class Role { kModel, kInDoubt, kCompanion };

Role role_of(std::string_view path) {
  if (std::ranges::none_of(words_of(path), is_companion_word)) return Role::kModel;
  // llama.cpp's converter writes a draft's word first, and its downloader knows it in lower case.
  const std::vector<std::string_view> words = split(file_name(path), "-._ ");
  const bool marked = std::ranges::any_of(words, [&](std::string_view word) {
    return word == words[0] ? is_companion_word(lower_case(word))
                            : word != "imatrix" && is_companion_word(word);
  });
  return marked ? Role::kCompanion : Role::kInDoubt;
}

// One model: a file, or the set STEM-00001-of-00003.gguf and so on.
struct GgufFiles {
  std::string stem;
  std::string extension;
  uint64_t count = 1;
  std::vector<std::string> parts;  // As far as they are listed with no gap.

  bool split() const { return count > 1; }
  bool complete() const { return parts.size() == count; }
  Role role() const { return role_of(stem); }
  bool variant() const { return std::ranges::any_of(words_of(stem), is_variant_word); }
  std::vector<std::string> model() const {
    std::vector<std::string> words = words_of(file_name(stem));
    std::erase_if(words, is_variant_word);
    return words;
  }
  // Without the extension. That of part 1 always serves as a tag.
  std::string part_name(uint64_t number) const {
    return split() ? fmt::format("{}-{:05}-of-{:05}", stem, number, count) : stem;
  }
};

enum class TagFit { kNone, kFamily, kExact, kWholeName };

constexpr size_t kPartSuffixBytes = std::string_view("-00001-of-00003").size();

uint64_t part_count(std::string_view stem) {
  if (stem.size() < kPartSuffixBytes) return 1;
  const std::string_view suffix = stem.substr(stem.size() - kPartSuffixBytes);
  const bool numbered =
      suffix[0] == '-' && parse_count(suffix.substr(1, 5)) && suffix.substr(6, 4) == "-of-";
  return numbered ? std::max<uint64_t>(parse_count(suffix.substr(10)).value_or(1), 1) : 1;
}

bool is_gguf_model(const std::string& path) {
  return is_gguf_name(path) && lower_case(path).find("mmproj") == std::string::npos;
}

std::vector<GgufFiles> gguf_candidates(const Listing& listing) {
  std::vector<GgufFiles> candidates;
  std::set<std::string> first_parts;
  for (const auto& [path, file] : listing) {
    if (!is_gguf_model(path)) continue;
    const size_t dot = path.rfind('.');
    GgufFiles candidate{path.substr(0, dot), path.substr(dot)};
    candidate.count = part_count(candidate.stem);
    if (candidate.split()) candidate.stem.resize(dot - kPartSuffixBytes);
    if (!first_parts.insert(candidate.part_name(1) + candidate.extension).second) continue;
    while (!candidate.complete()) {
      std::string part = candidate.part_name(candidate.parts.size() + 1) + candidate.extension;
      if (!listing.contains(part)) break;
      candidate.parts.push_back(std::move(part));
    }
    candidates.push_back(std::move(candidate));
  }
  return candidates;
}

// Q4_K fits "m-Q4_K" exactly and "m-Q4_K_M" as its family. F16 does not fit "m-BF16".
TagFit tag_fit(const std::string& stem, const std::string& tag) {
  if (stem == tag) return TagFit::kWholeName;
  TagFit fit = TagFit::kNone;
  for (size_t at = stem.find(tag); at != std::string::npos; at = stem.find(tag, at + 1)) {
    const char next = stem[at + tag.size()];
    if ((at > 0 && is_alphanumeric(stem[at - 1])) || is_alphanumeric(next)) continue;
    fit = std::max(fit, next == '_' ? TagFit::kFamily : TagFit::kExact);
  }
  return fit;
}

// Drops those that lack `quality`, unless all do.
void prefer(std::vector<GgufFiles>& candidates, bool (*quality)(const GgufFiles&)) {
  if (std::ranges::none_of(candidates, quality)) return;
  std::erase_if(candidates, [&](const GgufFiles& candidate) { return !quality(candidate); });
}

std::vector<GgufFiles> best_fits(std::span<const GgufFiles> candidates, std::string_view tag,
                                 TagFit least) {
  const std::string wanted = lower_case(tag);
  std::vector<GgufFiles> best;
  for (const GgufFiles& candidate : candidates) {
    const auto is_named = [&](const std::string& part) {
      return lower_case(part) == wanted + ".gguf";
    };
    const TagFit fit = lower_case(candidate.part_name(1)) == wanted ||
                               std::ranges::any_of(candidate.parts, is_named)
                           ? TagFit::kWholeName
                           : tag_fit(lower_case(candidate.stem), wanted);
    if (fit < least) continue;
    if (fit > least) best.clear();
    least = fit;
    best.push_back(candidate);
  }
  // Repositories offer one model in variants, or both whole and split, or keep stray parts of an
  // earlier upload. Between different models, the user chooses.
  if (std::ranges::all_of(best,
                          [&](const GgufFiles& fit) { return fit.model() == best[0].model(); })) {
    prefer(best, [](const GgufFiles& fit) { return fit.complete(); });
    prefer(best, [](const GgufFiles& fit) { return !fit.variant(); });
    prefer(best, [](const GgufFiles& fit) { return !fit.split(); });
  }
  return best;
}

std::string list_of(std::span<const GgufFiles> candidates) {
  std::string text;
  for (const GgufFiles& candidate : candidates) {
    text += (text.empty() ? "" : ", ") + candidate.part_name(1) + candidate.extension;
  }
  return text;
}

// Files in doubt count only where there is nothing better.
std::vector<GgufFiles> models_among(std::vector<GgufFiles> candidates) {
  std::erase_if(candidates, [](const GgufFiles& file) { return file.role() == Role::kCompanion; });
  prefer(candidates, [](const GgufFiles& file) { return file.role() == Role::kModel; });
  return candidates;
}

GgufFiles default_gguf(const ModelName& name, std::span<const GgufFiles> candidates) {
  if (candidates.size() == 1) return candidates[0];
  for (const std::string_view tag : kPreferredTags) {
    const std::vector<GgufFiles> fits = best_fits(candidates, tag, TagFit::kExact);
    if (fits.size() > 1) break;  // Different models: not ours to choose.
    if (fits.size() == 1) return fits[0];
  }
  bad_input("{0} has several GGUF files; choose one with {0}:TAG from {1}", name.repo,
            list_of(candidates));
}

GgufFiles tagged_gguf(const ModelName& name, const std::vector<GgufFiles>& candidates) {
  if (candidates.empty()) bad_input("{} has no GGUF model; leave out :{}", name.repo, name.tag);
  std::vector<GgufFiles> fits = best_fits(candidates, name.tag, TagFit::kWholeName);
  if (fits.empty()) fits = best_fits(models_among(candidates), name.tag, TagFit::kFamily);
  if (fits.empty()) {
    const std::vector<GgufFiles> others = best_fits(candidates, name.tag, TagFit::kFamily);
    if (!others.empty()) {
      bad_input(
          "no model in {} matches :{}, since by its name {} is a draft head or an importance "
          "matrix; choose another tag, or if it is a model, give :{}",
          name.repo, name.tag, list_of({others.data(), 1}), others[0].part_name(1));
    }
    bad_input("no file in {} matches :{}; it has {}", name.repo, name.tag, list_of(candidates));
  }
  if (fits.size() > 1) {
    bad_input(":{} matches several files in {}; give a longer tag for one of {}", name.tag,
              name.repo, list_of(fits));
  }
  return fits[0];
}

}  // namespace

bool has_gguf_model(const Listing& listing) {
  return std::ranges::any_of(listing, [](const auto& entry) {
    return is_gguf_model(entry.first) && role_of(entry.first) != Role::kCompanion;
  });
}

std::vector<std::string> choose_gguf(const ModelName& name, const Listing& listing) {
  const std::vector<GgufFiles> candidates = gguf_candidates(listing);
  GgufFiles gguf = name.tag.empty() ? default_gguf(name, models_among(candidates))
                                    : tagged_gguf(name, candidates);
  if (!gguf.complete()) {
    bad_input("{} lacks {}{}, one of the {} parts of a split GGUF; choose another with {}:TAG",
              name.repo, gguf.part_name(gguf.parts.size() + 1), gguf.extension, gguf.count,
              name.repo);
  }
  return std::move(gguf.parts);
}

std::vector<GgufModel> list_gguf_models(const Listing& listing) {
  const std::vector<GgufFiles> candidates = gguf_candidates(listing);
  const std::vector<GgufFiles> whole = models_among(candidates);
  std::vector<GgufModel> models;
  for (const GgufFiles& files : whole) {
    if (!files.complete()) continue;
    GgufModel& model = models.emplace_back(GgufModel{files.part_name(1), files.parts});
    for (const std::string& part : files.parts) model.bytes += listing.at(part).size;
    // A tag starts at a word, and a variant's keeps its own.
    for (size_t at = files.stem.size(); at-- > 1;) {
      const std::string tag = files.stem.substr(at);
      if (std::string_view("/-.").find(files.stem[at - 1]) == std::string_view::npos) continue;
      const std::vector<std::string> before = words_of(files.stem.substr(0, at));
      if (!before.empty() && is_variant_word(before.back())) continue;
      const std::vector<GgufFiles> fits = best_fits(whole, tag, TagFit::kExact);
      if (fits.size() != 1 || fits[0].parts != files.parts) continue;
      model.tag = tag;
      break;
    }
  }
  std::ranges::stable_sort(models, {}, &GgufModel::bytes);
  return models;
}

std::optional<std::string> choose_mtp_head(std::string_view model_path, const Listing& listing) {
  const std::vector<std::string> wanted = words_of(model_path);
  std::optional<std::string> best;
  std::pair<int64_t, int64_t> best_fit;
  for (const auto& [path, file] : listing) {
    if (!is_gguf_name(path) || !lower_case(file_name(path)).starts_with("mtp-")) continue;
    const int64_t shared = std::ranges::count_if(words_of(path), [&](const std::string& word) {
      return std::ranges::count(wanted, word) > 0;
    });
    const std::pair fit(shared, -static_cast<int64_t>(file.size));
    if (best && fit <= best_fit) continue;
    best = path;
    best_fit = fit;
  }
  return best;
}

}  // namespace hearth::hub
