hearth_library(hearth_unicode SOURCES unicode.cc PUBLIC hearth_base PRIVATE PkgConfig::UTF8PROC)

hearth_library(hearth_text
  SOURCES added_tokens.cc bpe.cc end_tokens.cc folder_spec.cc gguf_spec.cc
          json_pipeline.cc json_tokens.cc older_folder.cc pattern.cc pre_tokenizers.cc
          sentencepiece_model.cc special_tokens.cc splitter.cc tekken_json.cc text_file.cc
          tokenizer.cc tokenizer_json.cc
  PUBLIC hearth_base hearth_unicode
  PRIVATE hearth_model OpenSSL::Crypto PkgConfig::PCRE2 PkgConfig::UTF8PROC
          protobuf::libprotobuf)
