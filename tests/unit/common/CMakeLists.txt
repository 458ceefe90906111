hearth_test(common_test
  SOURCES base_test.cc config_test.cc neuron_reader_test.cc profile_test.cc weights_test.cc
  PRIVATE hearth_planner hearth_test_support)

# Apart, so that ThreadSanitizer needs to build little.
hearth_test(link_test SOURCES link_test.cc PRIVATE hearth_link)

# Apart, so that a cross-build needs no planner.
hearth_test(neurons_test
  SOURCES experts_test.cc kernel_edges_test.cc neurons_test.cc
  PRIVATE hearth_neurons hearth_test_support)
