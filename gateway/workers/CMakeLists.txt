hearth_library(hearth_workers
  SOURCES command_line.cc loaded_model.cc lone_worker.cc options.cc plan.cc process.cc
          profile_store.cc seats.cc speed_probe.cc step_writer.cc trace_events.cc tracer.cc
          weight_guard.cc weight_sender.cc work_meter.cc worker.cc worker_client.cc worker_group.cc
  PUBLIC hearth_engine hearth_link hearth_planner
  PRIVATE hearth_proto_gpu_worker hearth_rpc)
