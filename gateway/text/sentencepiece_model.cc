#include "gateway/text/sentencepiece_model.h"

#include <google/protobuf/unknown_field_set.h>

#include <bit>

#include "common/base/error.h"
#include "common/base/file.h"
#include "common/base/function_ref.h"

namespace hearth {
namespace {

// Field numbers in sentencepiece_model.proto, by message.
enum ModelField { kPieces = 1, kTrainer = 2, kNormalizer = 3 };
enum PieceField { kPieceText = 1, kPieceScore = 2, kPieceType = 3 };
enum TrainerField { kModelType = 3, kSpaceAsSuffix = 24, kByteFallback = 35 };
enum NormalizerField { kAddsPrefix = 3, kMarksSpaces = 5 };

// A protocol buffer, read without its schema. Borrows the path.
class WireMessage {
 public:
  WireMessage(const std::filesystem::path& path, const std::string& bytes) : path_(path) {
    if (!fields_.ParseFromString(bytes)) refuse();
  }

  [[noreturn]] void refuse() const {
    bad_input("{} is not a SentencePiece model, or is cut short", path_.string());
  }

  uint64_t number(int key, uint64_t fallback) const {
    for_each(key, Field::TYPE_VARINT, [&](const Field& field) { fallback = field.varint(); });
    return fallback;
  }

  float real(int key) const {
    uint32_t bits = 0;
    for_each(key, Field::TYPE_FIXED32, [&](const Field& field) { bits = field.fixed32(); });
    return std::bit_cast<float>(bits);
  }

  std::string text(int key) const {
    std::string last;
    for_each(key, Field::TYPE_LENGTH_DELIMITED,
             [&](const Field& field) { last = field.length_delimited(); });
    return last;
  }

  // The parts of a message that is given more than once are merged.
  WireMessage child(int key) const {
    std::string bytes;
    for_each(key, Field::TYPE_LENGTH_DELIMITED,
             [&](const Field& field) { bytes += field.length_delimited(); });
    return {path_, bytes};
  }

  void for_each_child(int key, FunctionRef<void(const WireMessage&)> visit) const {
    for_each(key, Field::TYPE_LENGTH_DELIMITED, [&](const Field& field) {
      visit(WireMessage(path_, std::string(field.length_delimited())));
    });
  }

  bool empty() const { return fields_.empty(); }

 private:
  using Field = google::protobuf::UnknownField;

  void for_each(int key, Field::Type type, FunctionRef<void(const Field&)> visit) const {
    for (int index = 0; index < fields_.field_count(); ++index) {
      const Field& field = fields_.field(index);
      if (field.number() != key) continue;
      if (field.type() != type) refuse();
      visit(field);
    }
  }

  const std::filesystem::path& path_;
  google::protobuf::UnknownFieldSet fields_;
};

void check_sentencepiece_options(const WireMessage& model, const std::filesystem::path& path) {
  const auto refuse_if = [&path](bool present, std::string_view feature) {
    if (present) bad_input("{}: {} is not supported", path.string(), feature);
  };
  constexpr uint64_t kUnigram = 1;
  constexpr uint64_t kBpe = 2;
  const WireMessage trainer = model.child(kTrainer);
  const WireMessage normalizer = model.child(kNormalizer);
  if (trainer.empty() || normalizer.empty()) model.refuse();
  const uint64_t type = trainer.number(kModelType, kUnigram);
  refuse_if(type != kBpe, type == kUnigram ? "a Unigram model" : "a model of words or characters");
  refuse_if(trainer.number(kSpaceAsSuffix, 0) != 0, "treat_whitespace_as_suffix");
  refuse_if(normalizer.number(kMarksSpaces, 1) == 0, "escape_whitespaces = false");
}

void add_piece(const WireMessage& piece, TokenizerSpec& spec) {
  constexpr int64_t kUnknownType = 2;
  const auto type = static_cast<int64_t>(piece.number(kPieceType, 1));
  const auto kind = kind_of_piece_type(type);
  if (!kind) piece.refuse();
  Token token{piece.text(kPieceText), *kind, piece.real(kPieceScore)};
  const auto id = static_cast<TokenId>(spec.vocabulary.tokens.size());
  if (type == kUnknownType) spec.vocabulary.unknown = id;
  if (token.kind == Token::Kind::kControl) spec.added.push_back({token.text, id});
  if (token.kind == Token::Kind::kLiteral) {  // It is written and found with its spaces marked.
    token.kind = Token::Kind::kNormal;
    spec.added.push_back({.text = token.text, .id = id, .normalized = true, .verbatim = true});
  }
  spec.vocabulary.tokens.push_back(std::move(token));
}

}  // namespace

TokenizerSpec read_sentencepiece_model(const std::filesystem::path& path) {
  constexpr size_t kMaxBytes = size_t{32} << 20;  // Gemma's has 4.7 MB.
  const WireMessage model(path, read_file(path, kMaxBytes));
  check_sentencepiece_options(model, path);
  TokenizerSpec spec{
      .vocabulary = {.alphabet = Vocabulary::Alphabet::kCharacters,
                     .merges_by_score = true,
                     .byte_fallback = model.child(kTrainer).number(kByteFallback, 0) != 0,
                     .fuses_unknown = true},
      .normalization = {.prepends_mark = model.child(kNormalizer).number(kAddsPrefix, 1) != 0,
                        .marks_spaces = true}};
  model.for_each_child(kPieces, [&spec](const WireMessage& piece) { add_piece(piece, spec); });
  if (!spec.vocabulary.unknown) model.refuse();  // Every model has one.
  return spec;
}

}  // namespace hearth
