hearth_library(hearth_grammar
  SOURCES answer_grammar.cc call_grammar.cc compiler.cc limited_process.cc schema.cc
          schema_merge.cc schema_pattern.cc
  PUBLIC hearth_chat
  PRIVATE PkgConfig::PCRE2 xgrammar)
