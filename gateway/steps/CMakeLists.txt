hearth_library(hearth_steps
  SOURCES step_writer.cc
  PUBLIC hearth_plan)
