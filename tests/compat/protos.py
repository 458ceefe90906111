"""Compiles .proto files into a pool of their own, where no other test's stubs can reach."""

import tempfile
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

PUBLIC = ("hearth/v1/inference.proto", "hearth/v1/cpu_worker.proto", "grpc/health/v1/health.proto")
WELL_KNOWN = Path(protoc.__file__).with_name("_proto")


def compile_protos(folder):
    """The descriptors of the public files in `folder`, and of those that they import."""
    with tempfile.NamedTemporaryFile() as out:
        flags = [f"-I{folder}", f"-I{WELL_KNOWN}", "--include_imports", f"-o{out.name}"]
        assert protoc.main(["protoc", *flags, *PUBLIC]) == 0
        return descriptor_pb2.FileDescriptorSet.FromString(out.read()).file


def find_methods(folder, service):
    """For each RPC's name: its kind as grpcio names it, its request's class and its response's."""
    pool = descriptor_pool.DescriptorPool()
    for file in compile_protos(folder):
        pool.Add(file)
    sides = {False: "unary", True: "stream"}
    return {
        method.name: (
            f"{sides[method.client_streaming]}_{sides[method.server_streaming]}",
            message_factory.GetMessageClass(method.input_type),
            message_factory.GetMessageClass(method.output_type),
        )
        for method in pool.FindServiceByName(service).methods
    }
