# It lands beside the workers, which is where a gateway looks for them.
hearth_program(hearth-test-logits SOURCES logits.cc PRIVATE hearth_draft hearth_rpc hearth_workers)
add_dependencies(hearth-test-logits hearth-cpu-worker hearth-gpu-worker)

hearth_program(hearth-test-library-worker SOURCES library_worker.cc PRIVATE Hearth::cpu_worker)

hearth_program(hearth-test-weights SOURCES weights.cc PRIVATE hearth_kernels)

function(hearth_preload name source)
  add_library(${name} MODULE ${source})
  hearth_apply_settings(${name})
  set_target_properties(${name} PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endfunction()

hearth_preload(hearth-early-thread early_thread.cc)
hearth_preload(hearth-openssl-at-exit openssl_at_exit.cc)
target_link_libraries(hearth-openssl-at-exit PRIVATE OpenSSL::Crypto)

hearth_program(hearth-test-render SOURCES render.cc PRIVATE hearth_jinja)
hearth_program(hearth-test-chat SOURCES chat.cc PRIVATE hearth_grammar)

if(NOT HEARTH_SANITIZE)  # A sanitizer has its own malloc.
  hearth_preload(hearth-test-count-allocations count_allocations.cc)
endif()
