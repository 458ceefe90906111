"""Today's programs open the profiles and recordings that the released ones wrote."""

import shutil

import pytest

from compat import observations as see
from compat.comparison import assert_like
from compat.programs import BIN, attempt


@pytest.mark.parametrize("name", see.MODELS)
def test_a_model_keeps_its_fingerprint_and_its_meaning(folder, recorded, name):
    model, then = see.MODELS[name], recorded["models"][name]
    profile = see.write_dense_profile(folder, model, then["fingerprint"])
    # Quantized weights round their inputs to 8 bits, and a last bit can tip that on another CPU.
    tolerance = 0.03 if "Q4_0" in getattr(model, "types", ()) else 0.002
    perplexity = see.observe_model(folder, model.write(folder), profile)
    assert perplexity == pytest.approx(then["perplexity"], rel=tolerance)


def test_a_profile_with_another_fingerprint_is_refused(folder, recorded):
    model, right = see.MODELS["gguf llama"], recorded["models"]["gguf llama"]["fingerprint"]
    profile = see.write_dense_profile(folder, model, right[:-1] + "01"[right.endswith("0")])
    arguments = see.eval_arguments(folder, model.write(folder), "exact")
    assert attempt(BIN / "hearth", *arguments, "--profile", profile).returncode == 2


def test_the_profile_is_read_whole(folder, profiled, recorded):
    summary = see.observe_summary(folder, profiled)
    assert (summary["fast"]["predictor_layers"], summary["fast"]["threshold_layers"]) == (1, 1)
    assert_like(summary, recorded["summary"], rel=1e-4)
    assert (folder / see.PROFILE.name).read_bytes() == see.PROFILE.read_bytes()


@pytest.mark.parametrize("quality", see.QUALITIES)
def test_the_cached_profile_selects_and_places_as_it_did(folder, profiled, recorded, quality):
    cached = folder / recorded["cached_as"]
    cached.parent.mkdir()
    shutil.copy(see.PROFILE, cached)
    result = see.observe_quality(folder, profiled, quality)
    assert_like(result, recorded["qualities"][quality], rel=0.01, abs=2e-4)


def test_the_cpu_workers_replay_the_recording(profiled, recorded):
    result = see.replay(profiled, "cpu")
    assert result["difference"] < 1e-5
    assert_like(see.work_of(result), recorded["replays"]["cpu"], rel=0.01)


def test_the_gpu_worker_replays_the_recording(profiled, recorded):
    assert_like(see.work_of(see.replay(profiled, "gpu")), recorded["replays"]["gpu"], rel=0.01)
