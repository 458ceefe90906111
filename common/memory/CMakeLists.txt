hearth_library(hearth_memory
  SOURCES buffer_table.cc state_size.cc work_shape.cc
  PUBLIC hearth_kernels)
