find_package(Boost 1.74 REQUIRED CONFIG)

hearth_library(hearth_http
  SOURCES answer.cc connection.cc fields.cc http_server.cc logprobs_writer.cc message.cc
          openai_request.cc request_reader.cc routes.cc
  PUBLIC hearth_service
  PRIVATE Boost::headers hearth_rpc OpenSSL::SSL)
