hearth_library(hearth_jinja
  SOURCES access.cc arithmetic.cc call.cc casing.cc comparison.cc expression_parser.cc
          expressions.cc filters.cc functions.cc json.cc lexer.cc methods.cc parser.cc
          predicates.cc printing.cc scopes.cc sequence_filters.cc statements.cc strings.cc
          template.cc text.cc value.cc
  PUBLIC hearth_base
  PRIVATE hearth_unicode PkgConfig::UTF8PROC)
