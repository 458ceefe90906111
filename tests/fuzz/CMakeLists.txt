hearth_library(hearth_fuzz_support SOURCES harness.cc PUBLIC hearth_model)

# libFuzzer needs clang. Other builds get a simple stand-in for it.
if(HEARTH_SANITIZE MATCHES "fuzzer")
  add_library(hearth_fuzz_main INTERFACE)
  target_link_options(hearth_fuzz_main INTERFACE -fsanitize=fuzzer)
else()
  hearth_library(hearth_fuzz_main SOURCES mutation_main.cc PRIVATE hearth_base)
endif()

# hearth_fuzzer(name [source...]): the program hearth-fuzz-NAME, from NAME_fuzzer.cc.
function(hearth_fuzzer name)
  hearth_program(hearth-fuzz-${name}
    SOURCES ${name}_fuzzer.cc ${ARGN}
    PRIVATE hearth_fuzz_main hearth_fuzz_support hearth_jinja hearth_chat)
endfunction()

hearth_fuzzer(gguf)
hearth_fuzzer(jinja)
hearth_fuzzer(profile)
hearth_fuzzer(safetensors)
hearth_fuzzer(tokenizer ../unit/text/tiny_models.cc)
hearth_fuzzer(tools)
target_link_libraries(hearth-fuzz-tools PRIVATE hearth_grammar)
