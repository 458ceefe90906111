hearth_program(hearth
  SOURCES bench.cc bench_report.cc chat.cc check_worker.cc commands.cc dialogue.cc doctor.cc
          draft_choice.cc eval.cc init_process.cc line_editor.cc load_progress.cc main.cc models.cc
          other_flags.cc plan.cc prepare.cc run.cc serve.cc stop_signals.cc tokenize.cc
          trace_file.cc writer.cc
  PRIVATE CLI11::CLI11 hearth_api hearth_check_worker hearth_http hearth_hub hearth_rpc
          hearth_tools OpenSSL::Crypto PkgConfig::EDIT)
target_compile_definitions(hearth PRIVATE HEARTH_VERSION="${PROJECT_VERSION}")
target_compile_options(hearth PRIVATE -O1)  # CLI11 is slow to optimize, and nothing here is hot.
add_dependencies(hearth hearth-cpu-worker hearth-gpu-worker)
