hearth_library(hearth_engine
  SOURCES checkpoints.cc decoder.cc engine.cc engine_stats.cc generation.cc kv_pages.cc limits.cc
          logprobs.cc sampler.cc scheduler.cc sequence.cc sequence_cache.cc waiting_line.cc
  PUBLIC hearth_base)
