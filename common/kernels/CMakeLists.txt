hearth_library(hearth_kernels
  SOURCES elements.cc expert.cc inputs.cc kernels.cc packing.cc reference/kernels.cc weight_loader.cc
          weight_memory.cc
  PUBLIC hearth_model)
target_compile_options(hearth_kernels PRIVATE $<$<CONFIG:Release>:-O3>)

if(HEARTH_VECTOR_KERNELS AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(sets avx2 avx_vnni avx512)
  target_compile_definitions(hearth_kernels PRIVATE HEARTH_X86_SETS)
elseif(HEARTH_VECTOR_KERNELS AND CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(sets neon)
  target_compile_definitions(hearth_kernels PRIVATE HEARTH_ARM_SETS)
endif()
foreach(set IN LISTS sets)
  add_library(hearth_${set} OBJECT
    simd/attention.cc simd/delta_rule.cc simd/down_block.cc simd/down_grid.cc simd/down_list.cc
    simd/kernels.cc simd/multiply.cc)
  hearth_apply_settings(hearth_${set})
  # GCC limits inlining by the size of the whole source. A linter may read them as one.
  if(NOT HEARTH_LINT)
    set_target_properties(hearth_${set} PROPERTIES UNITY_BUILD OFF)
  endif()
  target_link_libraries(hearth_${set} PRIVATE hearth_model)
  target_compile_definitions(hearth_${set} PRIVATE
    HEARTH_ISA_HEADER="common/kernels/${set}/isa.h" HEARTH_ISA_NAME="${set}")
  target_compile_options(hearth_${set} PRIVATE $<$<CONFIG:Release>:-O3>)
  target_sources(hearth_kernels PRIVATE $<TARGET_OBJECTS:hearth_${set}>)
endforeach()
