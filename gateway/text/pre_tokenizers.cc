#include "gateway/text/pre_tokenizers.h"

#include <fmt/core.h>

#include <algorithm>

namespace hearth {
namespace {

constexpr std::string_view kEndings = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
constexpr std::string_view kLead = R"([^\r\n\p{L}\p{N}]?)";
constexpr std::string_view kSymbols = R"( ?[^\s\p{L}\p{N}]+[\r\n]*)";
constexpr std::string_view kSpaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

// DeepSeek lists the cased letters of most alphabets one by one.
constexpr std::string_view kDeepSeekLetters =
    R"(A-Za-zµÀ-ÖØ-öø-ƺƼ-ƿǄ-\x{293}\x{295}-\x{2AF}\x{370}-\x{373}\x{376}\x{377}\x{37B}-\x{37D})"
    R"(\x{37F}\x{386}\x{388}-\x{38A}\x{38C}\x{38E}-\x{3A1}\x{3A3}-\x{3F5}\x{3F7}-\x{481})"
    R"(\x{48A}-\x{52F}\x{531}-\x{556}\x{10A0}-\x{10C5}\x{13A0}-\x{13F5}\x{13F8}-\x{13FD})"
    R"(\x{1C90}-\x{1CBA}\x{1CBD}-\x{1CBF}\x{1D00}-\x{1D2B}\x{1D6B}-\x{1D77}\x{1D79}-\x{1D9A})"
    R"(\x{1E00}-\x{1F15}\x{1F18}-\x{1F1D}\x{1F20}-\x{1F45}\x{1F48}-\x{1F4D}\x{1F50}-\x{1F57})"
    R"(\x{1F59}\x{1F5B}\x{1F5D}\x{1F5F}-\x{1F7D}\x{1F80}-\x{1FB4}\x{1FB6}-\x{1FBC}\x{1FBE})"
    R"(\x{1FC2}-\x{1FC4}\x{1FC6}-\x{1FCC}\x{1FD0}-\x{1FD3}\x{1FD6}-\x{1FDB}\x{1FE0}-\x{1FEC})"
    R"(\x{1FF2}-\x{1FF4}\x{1FF6}-\x{1FFC}\x{2102}\x{2107}\x{210A}-\x{2113}\x{2115})"
    R"(\x{2119}-\x{211D}\x{2124}\x{2126}\x{2128}\x{212A}-\x{212D}\x{212F}-\x{2134}\x{2139})"
    R"(\x{213C}-\x{213F}\x{2145}-\x{2149}\x{214E}\x{2183}\x{2184}\x{2C00}-\x{2C7B})"
    R"(\x{2C7E}-\x{2CE4}\x{2CEB}-\x{2CEE}\x{2CF2}\x{2CF3}\x{A640}-\x{A66D}\x{A680}-\x{A69B})"
    R"(\x{A722}-\x{A76F}\x{A771}-\x{A787}\x{A78B}-\x{A78E}\x{AB70}-\x{ABBF}\x{FB00}-\x{FB06})"
    R"(\x{FB13}-\x{FB17}\x{FF21}-\x{FF3A}\x{FF41}-\x{FF5A}\x{10400}-\x{1044F})"
    R"(\x{104B0}-\x{104D3}\x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2})"
    R"(\x{118A0}-\x{118DF}\x{1E900}-\x{1E943})";

std::string plain_words(std::string_view digits, std::string_view symbols = kSymbols) {
  return fmt::format(R"({}|{}\p{{L}}+|{}|{}|{})", kEndings, kLead, digits, symbols, kSpaces);
}

// These end a word where a capital follows a small letter.
std::string cased_words(std::string_view ending, std::string_view digits) {
  return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{5})",
                     kLead, R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])",
                     ending, digits, kSpaces);
}

std::vector<PreTokenizer> known_pre_tokenizers() {
  const std::string gpt2(kGpt2Words);
  const std::string digit = R"(\p{N})";
  const std::string three_digits = R"(\p{N}{1,3})";
  // Groups of three from the right. Only a number's start looks ahead, which keeps the time linear.
  const std::string thousands = R"((?<!\p{N})\p{N}{1,2}(?=(?:\p{N}{3})*+(?!\p{N}))|\p{N}{3})";
  const std::string llama3 = plain_words(three_digits);
  const std::string gpt4o = cased_words(fmt::format("{}?", kEndings), three_digits);
  const std::string bloom = R"( ?[^(\s|.,!?…。，、\x{964}\x{6D4}\x{60C})]+)";
  const std::string cjk = R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";
  return {
      {.names = {"gpt-2", "phi-2", "a.x-4.0", "exaone4", "gigachat", "granite-docling", "jais",
                 "mellum", "roberta-bpe", "trillion"},
       .patterns = {gpt2}},
      {.names = {"mpt", "olmo"}, .patterns = {gpt2}, .nfc = true},
      {.names = {"smollm", "starcoder", "refact", "codeshell", "exaone", "mellum2", "minerva-7b"},
       .patterns = {digit, gpt2}},
      {.names = {"command-r"}, .patterns = {digit, gpt2}, .nfc = true},
      {.names = {"falcon"}, .patterns = {fmt::format("{}+", kPunctuation), gpt2, "[0-9]{3}"}},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "jina-v5-nano", "lfm2",
                 "midm-2.0"},
       .patterns = {llama3},
       .prefers_whole_words = true,
       .adds_bos = true},
      {.names = {"dbrx", "smaug-bpe", "chatglm-bpe"}, .patterns = {llama3}},
      {.names = {"glm4", "glm5"}, .patterns = {llama3}, .prefers_whole_words = true},
      {.names = {"minicpm5"},
       .patterns = {three_digits, plain_words(R"(\p{N}+)")},
       .prefers_whole_words = true},
      {.names = {"qwen2", "deepseek-r1-qwen", "f2llmv2"},
       .patterns = {plain_words(digit)},
       .nfc = true},
      {.names = {"bailingmoe", "bailingmoe2", "domyn-edge", "grok-2", "hunyuan", "kormo",
                 "llada-moe", "megrez", "solar-open", "stablelm2"},
       .patterns = {plain_words(digit)}},
      {.names = {"qwen35"},
       .patterns = {fmt::format("{}|{}{}|{}", kEndings, kLead,
                                R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)", kSpaces)}},
      {.names = {"seed-coder"}, .patterns = {plain_words(digit, R"( ?[^\s\p{L}\p{N}]+)")}},
      {.names = {"ufakzeka"},
       .patterns = {fmt::format(R"({}\p{{L}}+|{}|{}|{})", kLead, digit, kSymbols, kSpaces)}},
      {.names = {"tekken", "pixtral"},
       .patterns = {cased_words("", digit)},
       .prefers_whole_words = true,
       .adds_bos = true},
      {.names = {"tekken-num3"},
       .patterns = {cased_words("", thousands)},
       .prefers_whole_words = true,
       .adds_bos = true},
      {.names = {"gpt-4o", "kanana2", "llama4", "minimax-m2", "talkie"}, .patterns = {gpt4o}},
      {.names = {"bloom", "gpt3-finnish", "poro-chat"}, .patterns = {bloom}},
      {.names = {"viking"}, .patterns = {bloom, digit}},
      {.names = {"deepseek-coder"},
       .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", cjk, digit}},
      {.names = {"deepseek-llm"},
       .patterns = {R"([\r\n])", fmt::format(R"(\s?[{}]+)", kDeepSeekLetters),
                    R"(\s?[!-/:-~！-／：-～‘-‟\x{3000}-。]+)", R"((?<!\s)\s++$)", cjk,
                    R"(\p{N}+)"}},
      {.names = {"deepseek-v3", "hunyuan-dense", "joyai-llm"},
       .patterns = {three_digits, R"([\x{3040}-\x{30FF}\x{4E00}-\x{9FA5}]+)",
                    fmt::format("{}|{}|{}", R"([!-/:-@\[-`{-~][A-Za-z]+)",
                                R"([^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)",
                                kSpaces)}},
      {.names = {"gemma4"}, .adds_bos = true, .marks_spaces = true},
      {.names = {"domyn-small", "sarvam-moe"}, .patterns = {R"(\n+)"}, .marks_spaces = true},
  };
}

}  // namespace

void PreTokenizer::apply_to(TokenizerSpec& spec) const {
  for (const std::string& pattern : patterns) spec.splitting.rules.push_back({pattern});
  spec.normalization.nfc = nfc;
  spec.vocabulary.prefers_whole_words = prefers_whole_words;
}

std::optional<PreTokenizer> find_pre_tokenizer(std::string_view name) {
  for (const PreTokenizer& known : known_pre_tokenizers()) {
    if (std::ranges::count(known.names, name) > 0) return known;
  }
  return std::nullopt;
}

}  // namespace hearth
