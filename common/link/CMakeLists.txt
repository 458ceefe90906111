hearth_library(hearth_link
  SOURCES cold_server.cc layout.cc mailbox_server.cc shared_memory.cc word.cc
  PUBLIC hearth_base)
set_source_files_properties(cold_server.cc PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>")

hearth_library(hearth_rpc
  SOURCES acceptor.cc grpc_log.cc listen_address.cc messages.cc rpc.cc worker_access.cc
          worker_main.cc
  PUBLIC hearth_link hearth_model hearth_proto_cpu_worker
  PRIVATE OpenSSL::Crypto)
set_source_files_properties(worker_main.cc PROPERTIES
  COMPILE_DEFINITIONS HEARTH_VERSION="${PROJECT_VERSION}")
