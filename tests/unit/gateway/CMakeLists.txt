hearth_test(gateway_test
  SOURCES engine_test.cc prepare_test.cc process_test.cc sampler_test.cc step_writer_test.cc
  PRIVATE hearth_test_support hearth_tools)
