"""pull, list, rm, plans before a download, and the names and flags that newcomers type."""

import json
import shutil

import gguf
import numpy as np
import pytest

from support.gguf_file import add_config, write_gguf
from support.model_folder import write_folder
from support.programs import assert_refused, hearth, hearth_json, program, run
from support.tiny_model import Config

CARD = ("--gpu", "rtx3060", "--cpu-bandwidth", 35, "-c", 512)
LARGE = Config(
    layers=36, width=6656, neurons=21504, heads=52, kv_heads=4, head_width=128, vocabulary=32000
)
VOCABULARY = [f"token number {i:032}" for i in range(200_000)]  # 10 MB, as in a recent model.


def whole(path):
    return path.read_bytes(), path.stat().st_size


def large_gguf(folder, name, kind, parts):
    """By name, each part's header and size."""
    width, neurons, keys = LARGE.width, LARGE.neurons, LARGE.kv_heads * LARGE.head_width
    layer = {
        "attn_norm": [width],
        "ffn_norm": [width],
        "attn_q": [width, width],
        "attn_k": [keys, width],
        "attn_v": [keys, width],
        "attn_output": [width, width],
    }
    layer |= {
        "ffn_gate": [neurons, width],
        "ffn_up": [neurons, width],
        "ffn_down": [width, neurons],
    }
    shapes = {"token_embd": [LARGE.vocabulary, width], "output_norm": [width], "rope_freqs": [64]}
    shapes |= {
        f"blk.{i}.{stem}": shape for i in range(LARGE.layers) for stem, shape in layer.items()
    }
    writer = gguf.GGUFWriter(
        folder / f"{name}.gguf",
        "llama",
        split_max_tensors=-(-len(shapes) // parts) if parts > 1 else 0,
    )
    writer.add_name(name)
    add_config(writer, LARGE)
    writer.add_array("tokenizer.filler", VOCABULARY)
    for stem, shape in shapes.items():
        stored = gguf.GGMLQuantizationType[kind if len(shape) > 1 else "F32"]
        size = gguf.quants.quant_shape_to_byte_shape(shape, stored)
        writer.add_tensor_info(
            f"{stem}.weight",
            size,
            np.dtype(np.uint8),
            size[0] * size[-1] if len(shape) > 1 else size[0],
            stored,
        )
    sizes = [
        sum(gguf.GGUFWriter.ggml_pad(info.nbytes, 32) for info in part.values())
        for part in writer.tensors
    ]
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    paths = sorted(folder.glob(f"{name}*.gguf"))
    return {
        path.name: (path.read_bytes(), path.stat().st_size + 32 + size)
        for path, size in zip(paths, sizes, strict=True)
    }


@pytest.fixture(scope="module")
def large_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    kinds = (
        ("m-Q8_0", "Q8_0", 3),
        ("m-UD-Q4_0", "Q4_0", 1),
        ("m-Q4_K_M", "Q4_K", 1),
        ("m-IQ1_S", "IQ1_S", 1),
    )
    return {name: file for each in kinds for name, file in large_gguf(folder, *each).items()}


def test_a_split_gguf_of_20_gb_is_planned_from_its_headers(hub, large_files, tmp_path):
    hub.publish_all(large_files)
    size = sum(size for name, (_, size) in large_files.items() if "Q8_0" in name)
    plan = hearth_json("plan", "acme/tiny:Q8_0", *CARD)
    assert 20e9 < size < 21e9
    assert hub.sent < 40e6
    assert plan["vram_bytes"] + plan["ram_bytes"] > size
    assert not (tmp_path / "hub").exists()


def test_a_repository_s_files_are_listed_for_little_more_than_one_header(hub, large_files):
    hub.publish_all(large_files)
    result = hearth_json("plan", "acme/tiny", *CARD)
    assert hub.sent < 25e6
    unusable, *files = result["files"]
    assert (unusable["tag"], unusable["fits"], "IQ1_S" in unusable["error"]) == (
        "IQ1_S",
        False,
        True,
    )
    assert [file["tag"] for file in files] == ["Q4_K_M", "UD-Q4_0", "Q8_0"]
    for file in files:
        assert hearth_json("plan", f"acme/tiny:{file['tag']}", *CARD).items() <= file.items()
        hub.sent = 0
    assert (
        result["predicted_tokens_per_s"]
        == files[0]["predicted_tokens_per_s"]
        > files[2]["predicted_tokens_per_s"]
    )
    rows = [line.split() for line in hearth("plan", "acme/tiny", *CARD).stdout.splitlines()]
    assert rows[2][-2:] == ["yes", f"{files[0]['predicted_tokens_per_s']:.1f}"]


@pytest.mark.parametrize("form", ["gguf", "folder"])
def test_a_plan_from_headers_is_that_of_the_model_itself(hub, model, model_file, tmp_path, form):
    path = model_file if form == "gguf" else write_folder(tmp_path / "folder", model)
    hub.publish_all(
        {file.name: whole(file) for file in ([path] if form == "gguf" else path.iterdir())}
    )
    assert hearth_json("plan", "acme/tiny", *CARD) == hearth_json("plan", path, *CARD)


def test_pull_list_and_rm(hub, model, model_file, tmp_path, monkeypatch):
    def listed():
        return {
            each["name"]: (each["type"], each["bytes"], each["profiled"])
            for each in hearth_json("list")["models"]
        }

    def remove(name, answer):
        return run(program("hearth"), "rm", name, stdin=answer)

    monkeypatch.setenv("HEARTH_CACHE", str(tmp_path / "profiles"))
    small = whole(write_gguf(tmp_path / "small.gguf", model, "Q8_0"))
    hub.publish_all(
        {"m-F32.gguf": whole(model_file), "m-Q8_0.gguf": small, "copy/m-copy.gguf": small}
    )
    assert "hearth pull" in hearth("list").stderr
    names = [
        "hf.co/acme/tiny:F32",
        "https://huggingface.co/acme/tiny/blob/main/m-Q8_0.gguf?download=true",
        "https://hf.co/acme/tiny/tree/main/copy",
    ]
    paths = [hearth_json("pull", name)["path"] for name in names]
    assert [path.rpartition("c" * 40 + "/")[2] for path in paths] == list(hub.names)
    hearth_json("prepare", "acme/tiny:F32", "--tokens", 1024)
    others = {
        "acme/tiny:F32": ("F32", model_file.stat().st_size, True),
        "acme/tiny:copy": ("Q8_0", small[1], False),
    }
    assert listed() == others | {"acme/tiny:Q8_0": ("Q8_0", small[1], False)}

    for answer in ("", "n\n"):
        kept = remove("acme/tiny:Q8_0", answer)
        assert (kept.returncode, paths[1] in kept.stderr, len(listed())) == (1, True, 3)
    assert remove("acme/tiny:Q8_0", "y\n").returncode == 0
    assert listed() == others  # The copy shares its blob.
    assert hearth("rm", "acme/tiny:copy", "--yes").returncode == 0
    assert len(list(tmp_path.glob("hub/hub/models--acme--tiny/blobs/*"))) == 1
    assert "acme/tiny:F32" in remove("acme/tiny", "yes\n").stderr
    assert listed() == {}
    assert_refused(hearth("rm", "acme/tiny", "-y"), "not in the cache")
    assert_refused(hearth("rm", model_file, "-y"), "only downloads")
    assert_refused(hearth("pull", "https://hf.co/acme/tiny/tree/v2"), "only main")


@pytest.mark.usefixtures("hub")
def test_rm_deletes_only_what_is_named(model_file, tmp_path):
    names = ["m-UD-Q4_K_M.gguf", "m-Q6_K_L.gguf", "mtp-m.gguf", "m-Q8_0-00001-of-00002.gguf"]
    repo = tmp_path / "hub/hub/models--acme--tiny"
    snapshot = repo / "snapshots" / ("d" * 40)  # As huggingface_hub leaves an earlier revision.
    snapshot.mkdir(parents=True)
    for name in names:
        shutil.copy(model_file, snapshot / name)
    for tag in ("Q4_K_M", "Q6_K", "m-Q6_K"):
        assert_refused(hearth("rm", f"acme/tiny:{tag}", "-y"), "not in the cache", ":Q6_K_L")
    assert_refused(hearth("rm", "hf.co/acme/tiny/blob/main/README.md", "-y"), "no GGUF model")
    assert "with acme/tiny:Q6_K_L" in run(program("hearth"), "rm", "acme/tiny", stdin="n").stderr
    for tag, name in zip(["ud-q4_k_m", "Q6_K_L", "mtp-m", names[3][:-5]], names[:], strict=True):
        assert hearth("rm", f"acme/tiny:{tag}", "-y").returncode == 0
        names.remove(name)
        assert {path.name for path in snapshot.iterdir()} == set(names)
    repo.symlink_to(repo.rename(tmp_path / "moved"))
    assert_refused(hearth("rm", "acme/tiny", "-y"), "is a link to")


def test_a_folder_that_holds_one_gguf(model_file, tmp_path):
    for name in ("m.gguf", "mmproj-m.gguf"):
        shutil.copy(model_file, tmp_path / name)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"}))
    assert hearth_json("plan", tmp_path, *CARD) == hearth_json("plan", model_file, *CARD)
    shutil.copy(model_file, tmp_path / "other.gguf")
    assert_refused(hearth("run", tmp_path, "a"), "several", "m.gguf, other.gguf")


@pytest.mark.parametrize(
    ("name", "card"),
    [
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "rtx4070tisuper"),
        ("GPU 0: NVIDIA GeForce RTX 3060 Laptop GPU (UUID: GPU-1a)", "rtx3060laptop"),
        ("RTX 3060 12GB", "rtx3060"),
        ("4060 Ti 8 GB", "rtx4060ti8gb"),
        ("Tesla T4", "t4"),
    ],
)
def test_cards_by_the_names_that_nvidia_smi_prints(name, card):
    assert (
        f"hardware   {card} with"
        in hearth("plan", "--synthetic", "tiny", "--gpu", name, "--cpu-bandwidth", 35).stdout
    )


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (("--vram-budget", 12288), "12288M"),
        (("-ngl", 99), "--vram-budget"),
        (("--n-cpu-moe=20",), "--vram-budget"),
        (("--port", 80), "--http"),
    ],
)
def test_likely_mistakes_say_what_to_use(model_file, options, phrase):
    assert_refused(hearth("run", model_file, "a", *options), phrase)


def test_a_flag_with_no_effect_says_so(model_file):
    def warnings(*options):
        done = hearth(
            "run",
            model_file,
            "-p",
            "-ngl",
            "-n",
            1,
            "--device",
            "host",
            "--transport",
            "grpc",
            *options,
        )
        assert done.returncode == 0
        return [line.split()[2] for line in done.stderr.splitlines() if "has no effect" in line]

    assert warnings("--expert-cache", "fixed") == ["--transport", "--expert-cache"]
    assert warnings("--hot-fraction", 0.5) == []


def test_the_program_alone_lists_its_commands():
    done = hearth()
    assert done.returncode == 0
    assert {"run", "serve", "plan", "pull", "list", "rm"} <= {
        line.split()[0] for line in done.stdout.splitlines() if line.strip()
    }
