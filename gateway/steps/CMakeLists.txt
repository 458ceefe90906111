hearth_library(hearth_steps
  SOURCES expert_cache.cc expert_traffic.cc step_writer.cc
  PUBLIC hearth_plan)
