"""Tiny models of each kind of FFN, and the profiles that `hearth prepare` makes for them."""

from dataclasses import replace

from support.gguf_file import write_gguf
from support.model_folder import write_folder
from support.profile_file import Profile, hand_made
from support.programs import hearth_json
from support.tiny_model import GPT2, OPT, Config, predictable, random_model, random_text

# The least in which predictors of the lowest rank are within their share of the parameters.
ROOMY = {"width": 160, "neurons": 640, "head_width": 40}
MODELS = {
    "swiglu": random_model(Config()),
    "gelu": random_model(GPT2),
    "relu": predictable(random_model(replace(OPT, **ROOMY))),
    "gated-relu": predictable(random_model(Config(activation="relu", **ROOMY))),
}


def write_model(path, model):
    return (write_folder if model.config.activation == "relu" else write_gguf)(path, model)


class Prepared:
    def __init__(self, folder, model):
        self.model = model
        self.path = write_model(folder / "model", self.model)
        self.text_file = folder / "calibration.txt"
        self.text_file.write_text(random_text(600))
        self.options = ("--calibration", self.text_file, "--tokens", 1024, "--device", "host")
        self.profile_file = folder / "profile"
        self.report = hearth_json("prepare", self.path, *self.options, "-o", self.profile_file)
        self.profile = Profile.read(self.profile_file)

    def hand_made(self, selector, **options):
        return hand_made(self.model, self.report["fingerprint"], selector, **options)
