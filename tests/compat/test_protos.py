"""The public .proto files only gain, and a client made from the released ones is understood."""

import shutil

import pytest

from compat import observations as see
from compat.comparison import assert_like
from compat.programs import RELEASED, ROOT
from compat.protos import compile_protos


def enum_promises(scope, enums):
    for enum in enums:
        for value in enum.value:
            yield f"{scope}.{enum.name}.{value.name}", value.number


def message_promises(scope, messages):
    for message in messages:
        name = f"{scope}.{message.name}"
        yield name, message.options.map_entry
        for field in message.field:
            grouped = field.HasField("oneof_index")  # So is one that is `optional`.
            oneof = message.oneof_decl[field.oneof_index].name if grouped else None
            shape = (field.number, field.label, field.type, field.type_name)
            yield f"{name}.{field.name}", (*shape, field.json_name, oneof)
        yield from enum_promises(name, message.enum_type)
        yield from message_promises(name, message.nested_type)


def promises(folder):
    """Pairs of a name, and all about it that the wire, JSON or generated code depends on."""
    for file in compile_protos(folder):
        yield from enum_promises(file.package, file.enum_type)
        yield from message_promises(file.package, file.message_type)
        for service in file.service:
            for rpc in service.method:
                ends = (rpc.input_type, rpc.client_streaming, rpc.output_type, rpc.server_streaming)
                yield f"{file.package}.{service.name}.{rpc.name}", ends


def broken_by(folder):
    return {name for name, _ in set(promises(RELEASED / "proto")) - set(promises(folder))}


def test_todays_protos_keep_all_that_was_released():
    assert broken_by(ROOT / "proto") == set()


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("string user = 12", "string user = 40", {"GenerateRequest.user"}),
        ("string user = 12", "bytes user = 12", {"GenerateRequest.user"}),
        ("string user = 12", "string owner = 12", {"GenerateRequest.user"}),
        ("string user = 12", "repeated string user = 12", {"GenerateRequest.user"}),
        ("string user = 12;", "", {"GenerateRequest.user"}),
        ("optional uint64 seed", "uint64 seed", {"Sampling.seed"}),
        ("map<int32, float>", "map<int32, double>", {"Sampling.LogitBiasEntry.value"}),
        ("_LENGTH = 2", "_LENGTH = 3", {"FinishReason.FINISH_REASON_LENGTH"}),
        ("KIND_LIST", "KIND_SOME", {"Selection.Kind.KIND_LIST"}),
        ("rpc Trace", "rpc Record", {"Inference.Trace"}),
        ("(stream ColdRequest)", "(ColdRequest)", {"CpuWorker.Cold"}),
        ("string user = 12;", "string user = 12; optional bool more = 13;", set()),
        ("KIND_LIST = 1;", "KIND_LIST = 1; KIND_MORE = 9;", set()),
        ("rpc Trace", "rpc More(Usage) returns (Usage); rpc Trace", set()),
    ],
)
def test_a_break_is_seen_and_an_addition_is_allowed(folder, old, new, broken):
    changed = shutil.copytree(RELEASED / "proto", folder / "proto")
    (path,) = (path for path in changed.rglob("*.proto") if old in path.read_text())
    path.write_text(path.read_text().replace(old, new))
    assert broken_by(changed) == {f"hearth.v1.{name}" for name in broken}


def test_a_released_client_gets_the_recorded_answers(folder, recorded):
    answers = see.observe_server(folder, see.MODELS["gguf llama"].write(folder))
    assert_like(answers, recorded["server"], abs=0.005)
