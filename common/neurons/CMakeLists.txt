hearth_library(hearth_neurons
  SOURCES blocked_ffn.cc expert_runner.cc listed_ffn.cc neuron_runner.cc neuron_set.cc piece.cc
  PUBLIC hearth_kernels)
target_compile_options(hearth_neurons PRIVATE $<$<CONFIG:Release>:-O3>)
