hearth_library(hearth_base
  SOURCES buffer.cc cores.cc digest.cc error.cc file.cc json.cc json_field.cc log.cc
          pem.cc resources.cc status_line.cc text_encoding.cc thread_pool.cc
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE OpenSSL::Crypto spdlog::spdlog TBB::tbb)
