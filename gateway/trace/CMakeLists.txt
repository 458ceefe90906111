hearth_library(hearth_trace
  SOURCES trace_events.cc tracer.cc work_meter.cc
  PUBLIC hearth_link)
