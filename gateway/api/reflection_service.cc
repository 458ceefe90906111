#include "gateway/api/reflection_service.h"

#include <google/protobuf/descriptor.pb.h>

#include "grpc/reflection/v1/reflection.grpc.pb.h"

namespace hearth {
namespace {

namespace reflection = grpc::reflection::v1;

// No file of these services imports another, or has extensions.
void answer_reflection(const reflection::ServerReflectionRequest& request,
                       reflection::ServerReflectionResponse& response) {
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  const google::protobuf::FileDescriptor* file =
      request.has_file_by_filename()
          ? pool.FindFileByName(request.file_by_filename())
          : pool.FindFileContainingSymbol(request.file_containing_symbol());
  if (file != nullptr) {
    google::protobuf::FileDescriptorProto description;
    file->CopyTo(&description);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        description.SerializeAsString());
  } else if (request.has_list_services()) {
    for (const char* name : {"grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection",
                             "grpc.reflection.v1alpha.ServerReflection", "hearth.v1.Inference"})
      response.mutable_list_services_response()->add_service()->set_name(name);
  } else if (pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) != nullptr) {
    response.mutable_all_extension_numbers_response()->set_base_type_name(
        request.all_extension_numbers_of_type());
  } else {
    response.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
    response.mutable_error_response()->set_error_message(
        "there is no such file, symbol or extension");
  }
}

class ReflectionService final : public reflection::ServerReflection::Service {
  grpc::Status ServerReflectionInfo(
      grpc::ServerContext* /*context*/,
      grpc::ServerReaderWriter<reflection::ServerReflectionResponse,
                               reflection::ServerReflectionRequest>* stream) override {
    for (reflection::ServerReflectionRequest request; stream->Read(&request);) {
      reflection::ServerReflectionResponse response;
      response.set_valid_host(request.host());
      *response.mutable_original_request() = request;
      answer_reflection(request, response);
      if (!stream->Write(response)) break;
    }
    return grpc::Status::OK;
  }
};

}  // namespace

std::unique_ptr<grpc::Service> make_reflection_service() {
  return std::make_unique<ReflectionService>();
}

}  // namespace hearth
