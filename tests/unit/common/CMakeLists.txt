hearth_test(common_test
  SOURCES base_test.cc link_test.cc neurons_test.cc profile_test.cc weights_test.cc
  PRIVATE hearth_link hearth_planner hearth_test_support)
