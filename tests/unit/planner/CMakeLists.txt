hearth_test(planner_test
  SOURCES choice_program_test.cc device_split_test.cc fit_test.cc
  PRIVATE hearth_fit hearth_test_support)
