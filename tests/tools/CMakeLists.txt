# It lands beside the workers, which is where a gateway looks for them.
hearth_program(hearth-test-logits SOURCES logits.cc PRIVATE hearth_rpc hearth_workers)
add_dependencies(hearth-test-logits hearth-cpu-worker hearth-gpu-worker)

add_library(hearth-early-thread MODULE early_thread.cc)
hearth_apply_settings(hearth-early-thread)
set_target_properties(hearth-early-thread PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
