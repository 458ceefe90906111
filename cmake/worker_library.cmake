# Hearth::cpu_worker, the library for other people's CPU workers, and its CMake package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# One archive of the stock worker's own objects, so that the package names no internal target.
set(parts hearth_cpu_service hearth_rpc hearth_link hearth_model hearth_base hearth_proto_cpu_worker)
list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(hearth_cpu_worker STATIC ${objects})
add_library(Hearth::cpu_worker ALIAS hearth_cpu_worker)
add_dependencies(hearth_cpu_worker ${parts})
# It compiles nothing more, and so a build of the programs alone can be installed.
add_dependencies(hearth-cpu-worker hearth_cpu_worker)
set_target_properties(hearth_cpu_worker PROPERTIES EXPORT_NAME cpu_worker LINKER_LANGUAGE CXX)
target_compile_features(hearth_cpu_worker INTERFACE cxx_std_20)
target_include_directories(hearth_cpu_worker INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpu_worker/include>)
# The package names the gRPC that these objects were compiled for. Asking pkg-config again would
# cost each of its users about 20 seconds.
target_link_libraries(hearth_cpu_worker PRIVATE
  ${GRPC_LINK_FLAGS} protobuf fmt::fmt spdlog::spdlog OpenSSL::Crypto Threads::Threads)
if(HEARTH_SANITIZE)
  target_link_options(hearth_cpu_worker INTERFACE -fsanitize=${HEARTH_SANITIZE})
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Hearth)
set(version_file ${CMAKE_CURRENT_BINARY_DIR}/HearthConfigVersion.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMajorVersion)

install(TARGETS hearth_cpu_worker EXPORT HearthTargets
  ARCHIVE COMPONENT development
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT HearthTargets NAMESPACE Hearth:: DESTINATION ${package_folder} COMPONENT development)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/HearthConfig.cmake ${version_file}
  DESTINATION ${package_folder} COMPONENT development)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/cpu_worker/include/ TYPE INCLUDE COMPONENT development)
