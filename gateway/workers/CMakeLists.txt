hearth_library(hearth_workers
  SOURCES command_line.cc loaded_model.cc options.cc plan.cc process.cc profile_store.cc
          step_writer.cc worker.cc worker_client.cc worker_group.cc
  PUBLIC hearth_engine hearth_link hearth_planner
  PRIVATE hearth_proto_gpu_worker hearth_rpc)
