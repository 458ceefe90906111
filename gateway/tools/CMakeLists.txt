hearth_library(hearth_tools
  SOURCES bench.cc breakdown.cc distribution.cc doctor.cc eval.cc plan_page.cc plan_report.cc
          replay.cc work_progress.cc
          recording/cpu_playback.cc recording/recording.cc recording/interceptors.cc
          prepare/calibration.cc prepare/layer_work.cc prepare/passages.cc prepare/prepare.cc
          prepare/prompts.cc prepare/quality_speeds.cc prepare/text_kind.cc
          prepare/trials.cc prepare/work_folder.cc prepare/work_sizes.cc
  PUBLIC hearth_fit hearth_chat hearth_workers)
set_source_files_properties(prepare/prepare.cc PROPERTIES
  COMPILE_DEFINITIONS HEARTH_VERSION="${PROJECT_VERSION}")
