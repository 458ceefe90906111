hearth_library(hearth_base
  SOURCES buffer.cc cores.cc digest.cc error.cc file.cc json.cc json_field.cc log.cc
          pem.cc resources.cc status_line.cc text_encoding.cc thread_pool.cc
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE OpenSSL::Crypto spdlog::spdlog TBB::tbb)
# An object of its own, so that the library for CPU workers, which never uses it, needs no TBB.
set_source_files_properties(thread_pool.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
