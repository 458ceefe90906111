hearth_test(text_test
  SOURCES chat_format_test.cc folder_test.cc gguf_vocabulary_test.cc reasoning_test.cc
          reference_cases_test.cc
          text_file_test.cc text_stream_test.cc tiny_models.cc tokenizer_test.cc unicode_test.cc
  PRIVATE hearth_chat hearth_model)
