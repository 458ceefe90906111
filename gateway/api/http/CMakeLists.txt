find_package(Boost 1.74 REQUIRED CONFIG)

# The page's files become string literals.
foreach(kind html css js)
  set(file ${CMAKE_CURRENT_SOURCE_DIR}/page/page.${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  file(CONFIGURE OUTPUT page.${kind}.inc CONTENT "R\"page(@text@)page\"" @ONLY)
endforeach()

hearth_library(hearth_http
  SOURCES connection.cc dialects/block_answer.cc dialects/chat.cc dialects/completions.cc
          dialects/dialect.cc dialects/messages.cc dialects/messages_answer.cc
          dialects/openai_answer.cc dialects/openai_request.cc dialects/openai_tools.cc
          dialects/responses.cc dialects/responses_answer.cc http_server.cc json_body.cc message.cc
          page.cc request_reader.cc routes.cc
  PUBLIC hearth_service
  PRIVATE Boost::headers hearth_rpc hearth_tools OpenSSL::SSL)
target_include_directories(hearth_http SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
