"""Makes the files in released/, but for worker/, with a release's programs.

Build and install the release's commit from a checkout SOURCE into PREFIX. Then, in tests/:

    HEARTH_BIN=PREFIX/bin python -m compat.freeze SOURCE

Release 0.1.0 is commit a982651. This is never run to make a test pass: users still hold the
files that it made.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from compat import observations as see
from compat.folder_models import PROFILED
from compat.programs import BIN, ON_HOST, RELEASED, report
from compat.protos import PUBLIC
from compat.stock_worker import observe_stock_worker


def copy_interfaces(source):
    for name in PUBLIC:
        (RELEASED / "proto" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / "proto" / name, RELEASED / "proto" / name)
    shutil.copytree(BIN.parent / "include", RELEASED / "include", dirs_exist_ok=True)


def prepare(folder, path, tokens):
    text = ("--calibration", see.write_text(folder), "--tokens", tokens)
    return report("prepare", path, *text, *ON_HOST)


def freeze_model(folder, model):
    path = model.write(folder)
    fingerprint = prepare(folder, path, 256)["fingerprint"]
    profile = see.write_dense_profile(folder, model, fingerprint)
    return {"fingerprint": fingerprint, "perplexity": see.observe_model(folder, path, profile)}


def freeze_profile(folder):
    path = PROFILED.write(folder)
    cached = Path(prepare(folder, path, 3072)["profile"])
    shutil.copy(cached, see.PROFILE)
    profile = ("--profile", see.PROFILE)
    work = ("-p", 6, "-n", 4, "--quality", "fast", "--hot-fraction", 0.3, "--cpu-shares", "1,2")
    report("bench", path, *profile, *work, *ON_HOST, "--record", see.RECORDING)
    return {
        "cached_as": str(cached.relative_to(os.environ["HEARTH_CACHE"])),
        "summary": see.observe_summary(folder, path),
        "qualities": {q: see.observe_quality(folder, path, q, *profile) for q in see.QUALITIES},
        "replays": {side: see.work_of(see.replay(path, side)) for side in ("cpu", "gpu")},
    }


def main():
    with tempfile.TemporaryDirectory() as root:

        def fresh():
            return Path(tempfile.mkdtemp(dir=root))

        os.environ["HEARTH_CACHE"] = str(fresh())
        copy_interfaces(Path(sys.argv[1]))
        results = freeze_profile(fresh()) | {
            "models": {name: freeze_model(fresh(), model) for name, model in see.MODELS.items()},
            "server": see.observe_server(fresh(), see.MODELS["gguf llama"].write(fresh())),
            "stock_worker": observe_stock_worker(fresh()),
        }
    (RELEASED / "results.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
