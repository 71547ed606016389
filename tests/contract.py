"""Every neural model that a task lists, with a small corpus for it."""

from mmflow.core.code import load_class
from mmflow.tasks import TASKS
from mmflow.training.model import Estimator
from mmflow.training.neural import Neural
from mmflow.training.task import Task

_FRAMES = {"kind": "frames", "size": 16}
_ACTION = (
    {"kind": "action", "actors": 5, "clips": 3},
    {
        "corpus": "manifest",
        "path": "data/generated/alignment/manifest.csv",
        "features": {"video": _FRAMES, "audio": {"mels": 16}},
    },
)
_SPEECH = (
    {"kind": "speech", "speakers": 5, "utterances": 5, "words": 2},
    {"corpus": "sphinx", "path": "data/generated/phones", "features": {"audio": {"mels": 24}}},
)
_SHAPES = (
    {"kind": "shapes", "painters": 5, "pictures": 7},
    {
        "corpus": "manifest",
        "path": "data/generated/classify/manifest.csv",
        "columns": {"target": "area"},
        "features": {"image": {"size": 8}, "text": {}},
    },
)
_PYRAMID = {"kind": "pyramid", "width": 16}
# For each task: its generator, and its dataset.
CORPORA = {
    "alignment": _ACTION,
    "sound_alignment": _ACTION,
    "classify": _SHAPES,
    "regress": _SHAPES,
    "retrieve": _SHAPES,
    "face_from_voice": (
        {"kind": "faces", "speakers": 10, "clips": 2, "seconds": 0.5},
        {
            "corpus": "voxceleb",
            "path": "data/generated/face_from_voice",
            "features": {"audio": {"kind": "waveform", "sample_rate": 4_000}, "video": _FRAMES},
        },
    ),
    "separation": (
        {"kind": "instruments", "videos": 3, "seconds": 1, "duets": 1},
        {"corpus": "music", "path": "data/generated/separation"},
    ),
    "sound_from_video": (
        {"kind": "impacts", "videos": 8, "seconds": 2},
        {"corpus": "greatest_hits", "path": "data/generated/sound_from_video"},
    ),
    "phones": _SPEECH,
    "speech": _SPEECH,
    "vqa": (
        {"kind": "clevr", "scenes": 10, "questions": 3, "width": 48},
        {
            "corpus": "clevr",
            "path": "data/generated/vqa",
            "features": {"image": {"kind": "picture", "size": [48, 32]}},
        },
    ),
}
# Only where a model needs a part, is slow at its default size, or starts by magnifying rounding.
SMALL = {
    "tcc": {"temperature": 10},
    "cross_modal_tcc": {"temperature": 10},
    "deep_speech2": {"width": 32, "layers": 1},
    "conv_ctc": {"width": 32, "blocks": 1},
    "encoder_ctc": {"encoder": {"kind": "lstm", "width": 16}},
    "mlp": {"encoders": {"image": "cnn", "text": {"kind": "transformer", "width": 16}}},
    "fusion": {
        "method": "attention",
        "width": 16,
        "encoders": {"image": "cnn"},
        "augment": "image",
    },
    "framewise": {"encoder": _PYRAMID, "lexicon": "data/generated/phones/etc/demo.dic"},
    "las": {"encoder": _PYRAMID, "width": 16, "ctc_weight": 0.2, "units": "word"},
    "seq2seq": {"encoder": _PYRAMID, "width": 16, "units": "word"},
    "bottom_up_top_down": {"detector": "detector"},
    "sound_of_pixels": {"width": 4, "levels": 3, "spectra": {"rows": 32}},
    "speech2face": {"width": 4},
    "ns_cl": {"detector": "positions"},
}
NEURAL = [
    (task, name)
    for task, reference in TASKS.items()
    for name, model in load_class(reference, Task).models.items()
    if issubclass(load_class(model, Estimator), Neural)
    and name not in ("wav2vec2", "whisper")  # they need published weights, and have their own tests
]


def contract_params(**train):
    experiments = {task: {"dataset": task, "task": task, "models": {}} for task, _ in NEURAL}
    for task, name in NEURAL:
        settings = {"train": {"epochs": 2, "batch_size": 5} | train}
        experiments[task]["models"][name] = SMALL.get(name, {}) | settings
    models = experiments["vqa"]["models"]
    models["positions"] = models["detector"] | {"model": "detector", "attributes": False}
    return {
        "generate": {task: generator for task, (generator, _) in CORPORA.items()},
        "datasets": {task: dataset for task, (_, dataset) in CORPORA.items()},
        "experiments": experiments,
    }
