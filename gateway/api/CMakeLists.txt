hearth_library(hearth_stats
  SOURCES metrics.cc stats.cc
  PUBLIC hearth_engine
  PRIVATE PkgConfig::PROMETHEUS)

hearth_library(hearth_service
  SOURCES access.cc completion.cc descriptor_limit.cc live_trace.cc prompt.cc request_log.cc request_memory.cc
          sampling_defaults.cc service.cc
  PUBLIC hearth_stats hearth_grammar hearth_workers
  PRIVATE OpenSSL::Crypto)

hearth_library(hearth_api
  SOURCES connection_table.cc grpc_messages.cc grpc_server.cc receive_gate.cc
          reflection_service.cc watchdog.cc
  PUBLIC hearth_service
  PRIVATE hearth_proto_health hearth_proto_inference hearth_proto_reflection hearth_rpc
          ${GRPC_REFLECTION_LIBRARY})

add_subdirectory(http)
