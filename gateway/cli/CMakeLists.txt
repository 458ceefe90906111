hearth_program(hearth
  SOURCES bench.cc bench_report.cc check_worker.cc commands.cc doctor.cc draft_choice.cc eval.cc
          init_process.cc main.cc plan.cc prepare.cc run.cc serve.cc stop_signals.cc tokenize.cc
          trace_file.cc
  PRIVATE CLI11::CLI11 hearth_api hearth_check_worker hearth_http hearth_hub hearth_rpc
          hearth_tools OpenSSL::Crypto)
target_compile_definitions(hearth PRIVATE HEARTH_VERSION="${PROJECT_VERSION}")
target_compile_options(hearth PRIVATE -O1)  # CLI11 is slow to optimize, and nothing here is hot.
add_dependencies(hearth hearth-cpu-worker hearth-gpu-worker)
