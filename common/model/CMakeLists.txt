hearth_library(hearth_model
  SOURCES architecture.cc blocks.cc config_checks.cc damage.cc expert_parts.cc families.cc
          fingerprint.cc folder_config.cc folder_defaults.cc folder_fields.cc folder_gemma.cc
          folder_mixtures.cc folder_model.cc gguf.cc gguf_config.cc gguf_model.cc grid_blocks.cc
          groups.cc layer.cc mixer_parts.cc model.cc mtp_head.cc neuron_reader.cc profile.cc
          profile_file.cc
          random_weights.cc rope.cc safetensors.cc sealed_gguf.cc synthetic_model.cc tensor.cc
          tensor_reader.cc tensor_shards.cc weight_type.cc
  PUBLIC hearth_base)
set_source_files_properties(blocks.cc grid_blocks.cc groups.cc neuron_reader.cc
  PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>")
# An object of its own, since it uses the thread pool, which the library for CPU workers lacks.
set_source_files_properties(fingerprint.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
