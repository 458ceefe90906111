hearth_library(hearth_check_worker
  SOURCES check_worker.cc expert_checks.cc link_checks.cc random_ffn.cc reference_ffn.cc
          refusal_checks.cc speed.cc test_layers.cc tested_worker.cc trial.cc value_checks.cc
  PUBLIC hearth_workers
  PRIVATE hearth_neurons)
set_source_files_properties(reference_ffn.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
