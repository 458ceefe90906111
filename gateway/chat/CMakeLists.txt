add_subdirectory(grammar)
add_subdirectory(jinja)

hearth_library(hearth_chat
  SOURCES answer_layout.cc call_parser.cc call_syntax.cc channels.cc chat_format.cc
          chat_template_file.cc conversation.cc infill.cc loose_json.cc reasoning.cc stop_finder.cc
          template_variables.cc text_model.cc text_stream.cc turn_markers.cc
  PUBLIC hearth_text
  PRIVATE hearth_jinja hearth_model)
