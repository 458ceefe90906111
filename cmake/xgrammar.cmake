# xgrammar, from the source that deploy/install fetches. Its own CMake is made for its Python wheel.
set(HEARTH_XGRAMMAR ${PROJECT_SOURCE_DIR}/build/sources/xgrammar-0.2.9 CACHE PATH
    "The unpacked source package of xgrammar")
file(GLOB_RECURSE sources ${HEARTH_XGRAMMAR}/cpp/*.cc)
if(NOT sources)
  message(FATAL_ERROR "${HEARTH_XGRAMMAR} is missing; run deploy/install build")
endif()
list(FILTER sources EXCLUDE REGEX /cpp/tvm_ffi/)

add_library(xgrammar STATIC EXCLUDE_FROM_ALL ${sources})
target_include_directories(xgrammar SYSTEM
  PUBLIC ${HEARTH_XGRAMMAR}/include ${HEARTH_XGRAMMAR}/3rdparty/dlpack/include
  PRIVATE ${HEARTH_XGRAMMAR}/3rdparty/picojson)
target_link_libraries(xgrammar PRIVATE Threads::Threads)
target_compile_options(xgrammar PRIVATE -w)
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_LOG_CUSTOMIZE=1)  # See grammar/compiler.cc.
set_target_properties(xgrammar PROPERTIES UNITY_BUILD OFF CXX_STANDARD 17)

# These only read a grammar, which is quick, and optimizing them takes minutes.
list(FILTER sources INCLUDE REGEX
     "/cpp/(.*converter|structural_tag|grammar_(parser|printer)|testing)")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)
