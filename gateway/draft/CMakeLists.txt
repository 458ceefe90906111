hearth_library(hearth_draft
  SOURCES hot_source.cc model_source.cc ngram_index.cc speculator.cc step_costs.cc
  PUBLIC hearth_engine)
