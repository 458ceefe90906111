hearth_library(hearth_workers
  SOURCES command_line.cc loaded_model.cc lone_worker.cc process.cc speed_probe.cc usage_map.cc
          weight_guard.cc weight_sender.cc worker.cc worker_client.cc worker_group.cc
  PUBLIC hearth_steps hearth_trace
  PRIVATE hearth_draft hearth_proto_gpu_worker hearth_rpc)
