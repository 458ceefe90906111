hearth_test(gateway_test
  SOURCES cpu_assignment_test.cc expert_cache_test.cc live_trace_test.cc prepare_test.cc process_test.cc
          sampler_test.cc service_test.cc step_writer_test.cc timing_test.cc
  PRIVATE hearth_service hearth_test_support hearth_tools)

# Apart, so that ThreadSanitizer needs to build little.
hearth_test(engine_test
  SOURCES draft_test.cc engine_test.cc scheduler_test.cc stats_test.cc
  PRIVATE hearth_draft hearth_stats)
