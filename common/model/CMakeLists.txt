hearth_library(hearth_model
  SOURCES architecture.cc blocks.cc families.cc fingerprint.cc folder_config.cc folder_model.cc
          gguf.cc gguf_model.cc model.cc profile.cc profile_file.cc safetensors.cc sealed_gguf.cc
          synthetic_model.cc tensor.cc tensor_reader.cc
  PUBLIC hearth_base)
set_source_files_properties(blocks.cc PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>")
