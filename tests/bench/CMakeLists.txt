find_package(benchmark REQUIRED)
hearth_program(hearth-bench-kernels
  SOURCES kernels.cc
  PRIVATE benchmark::benchmark hearth_neurons hearth_test_support)
hearth_program(hearth-bench-misses SOURCES misses.cc PRIVATE hearth_tools)
