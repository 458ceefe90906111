hearth_library(hearth_base
  SOURCES buffer.cc digest.cc error.cc file.cc json.cc log.cc resources.cc status_line.cc
          thread_pool.cc
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE OpenSSL::Crypto spdlog::spdlog TBB::tbb)
