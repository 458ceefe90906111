set(out ${CMAKE_CURRENT_BINARY_DIR})
add_custom_target(hearth_generated)

# hearth_proto(folder name [imported names...]) makes the library hearth_proto_<name>.
function(hearth_proto folder name)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/${name}.proto)
  set(stem ${out}/${folder}/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --experimental_allow_proto3_optional
            --cpp_out=${out} --grpc_out=${out} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${source}
    DEPENDS ${source}
    VERBATIM)
  add_custom_target(hearth_generate_${name} DEPENDS ${stem}.pb.h)
  add_dependencies(hearth_generated hearth_generate_${name})

  set(library hearth_proto_${name})
  add_library(${library} STATIC ${stem}.pb.cc ${stem}.grpc.pb.cc)
  add_dependencies(${library} hearth_generated)
  target_include_directories(${library} SYSTEM PUBLIC ${out})
  target_compile_options(${library} PRIVATE -O1)  # Half the compile time; none of it is hot.
  list(TRANSFORM ARGN PREPEND hearth_proto_)
  target_link_libraries(${library} PUBLIC ${ARGN} Hearth::grpc protobuf::libprotobuf)
endfunction()

hearth_proto(grpc/health/v1 health)
hearth_proto(grpc/reflection/v1 reflection)
hearth_proto(hearth/v1 inference)
hearth_proto(hearth/v1 cpu_worker)
hearth_proto(hearth/v1 gpu_worker cpu_worker)
