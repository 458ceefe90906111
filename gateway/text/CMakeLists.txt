hearth_library(hearth_unicode SOURCES unicode.cc PUBLIC hearth_base PRIVATE PkgConfig::UTF8PROC)
add_subdirectory(jinja)

hearth_library(hearth_text
  SOURCES added_tokens.cc answer_layout.cc bpe.cc chat_format.cc chat_template_file.cc end_tokens.cc
          folder_spec.cc gguf_spec.cc json_field.cc json_pipeline.cc json_tokens.cc older_folder.cc
          pattern.cc pre_tokenizers.cc reasoning.cc sentencepiece_model.cc special_tokens.cc
          splitter.cc stop_finder.cc tekken_json.cc text_file.cc text_model.cc text_stream.cc
          tokenizer.cc tokenizer_json.cc turn_markers.cc
  PUBLIC hearth_base hearth_unicode
  PRIVATE hearth_jinja hearth_model OpenSSL::Crypto PkgConfig::PCRE2 PkgConfig::UTF8PROC
          protobuf::libprotobuf)
