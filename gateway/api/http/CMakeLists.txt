find_package(Boost 1.74 REQUIRED CONFIG)

hearth_library(hearth_http
  SOURCES connection.cc dialects/block_answer.cc dialects/chat.cc dialects/completions.cc
          dialects/dialect.cc dialects/messages.cc dialects/messages_answer.cc
          dialects/openai_answer.cc dialects/openai_request.cc dialects/openai_tools.cc
          dialects/responses.cc dialects/responses_answer.cc http_server.cc json_body.cc message.cc
          request_reader.cc routes.cc
  PUBLIC hearth_service
  PRIVATE Boost::headers hearth_rpc OpenSSL::SSL)
