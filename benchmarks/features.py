"""Each kind of feature, from real files and on one core, beside its usual library."""

import functools
from pathlib import Path

import numpy as np
import soundfile
import timm
import torch
import torchaudio
import transformers
from measure import corpora, race, scratch_folder
from PIL import Image
from sklearn.feature_extraction.text import HashingVectorizer
from torchcodec.decoders import VideoDecoder
from torchvision.transforms import v2

from mmflow.data.example import Example
from mmflow.data.features import FEATURES, finish_in_batches, parse_features

BACKBONE, DETECTOR = "resnet18.a1_in1k", "facebook/detr-resnet-50"
FRAMING = {"n_fft": 320, "hop_length": 160}
MEAN, STD = (torch.tensor(values)[:, None, None] for values in ([0.485, 0.456, 0.406], [0.23] * 3))
resampler = functools.cache(lambda rate: torchaudio.transforms.Resample(rate, 16_000))


def files(pattern: str, count: int) -> list[Path]:
    return sorted(corpora().glob(pattern))[-count:]


def inputs_for(modality: str, kind: str) -> dict[str, list]:
    heavy = kind in ("backbone", "frame_backbone", "grid", "objects")
    if modality == "audio":
        return {
            "50 digits": files("fsdd/recordings/*.wav", 50),
            "50 sentences": files("arctic/wav/*", 50),
        }
    if modality == "image":
        count = 1 if kind == "objects" else 16 if heavy else 50
        return {
            f"{count} of 32 px": files("cifar10/test/*/*", count),
            f"{count} of 480 px": files("clevr/images/*/*", count),
        }
    if modality == "video":
        return {"a clip": files("grid/s1/*.mp4", 1), "4 swings": files("golfdb/videos_160/*", 4)}
    if modality == "text":
        lines = files("sentiment/yelp*", 1)[0].read_text().splitlines()
        return {"100 sentences": lines[:100], "20 of 1,000 sentences": [" ".join(lines)] * 20}
    random, sizes = np.random.default_rng(0), {"regions": (36, 100), "series": (100, 100_000)}
    for size in sizes[modality]:
        if modality == "series":
            np.savetxt(f"{size}.txt", random.random(size))
        else:
            features = random.random((size, 2_048), np.float32)
            np.savez(f"{size}.npz", features=features, boxes=random.random((size, 4)))
    suffix = "txt" if modality == "series" else "npz"
    return {f"{size:,} rows": [Path(f"{size}.{suffix}")] for size in sizes[modality]}


def sound(file: Path) -> torch.Tensor:
    samples, rate = soundfile.read(file, dtype="float32")
    return resampler(rate)(torch.from_numpy(samples))


def frames_of(file: Path, size: int, count: int | None = None) -> torch.Tensor:
    decoder = VideoDecoder(file)
    middles = ((np.arange(count) + 0.5) / count * len(decoder)).astype(int) if count else None
    frames = decoder.get_frames_at(middles.tolist()).data if count else decoder[:]
    return v2.functional.center_crop(v2.functional.resize(frames, size, 3), size)


def peer_for(modality: str, kind: str) -> dict:
    """A name, and a function of a list of inputs."""

    def each(work):
        return lambda inputs: list(map(work, inputs))

    def pictures(inputs, *steps):
        convert = v2.Compose([*steps, v2.PILToTensor()])
        return torch.stack([convert(Image.open(file).convert("RGB")) for file in inputs])

    def embed(pixels):
        return [network((batch / 255 - MEAN) / STD) for batch in pixels.split(16)]

    if kind in ("backbone", "frame_backbone", "grid"):
        options = {"features_only": True, "out_indices": [3]} if kind == "grid" else {}
        network = timm.create_model(BACKBONE, True, num_classes=0, **options).eval()
    if kind == "objects":
        detect = transformers.pipeline("object-detection", DETECTOR)
        return {"transformers": each(lambda file: detect(Image.open(file)))}
    spectra = torchaudio.transforms
    power, mel = spectra.Spectrogram(**FRAMING), spectra.MelSpectrogram(n_mels=80, **FRAMING)
    mfcc = spectra.MFCC(n_mfcc=13, log_mels=True, melkwargs={"n_mels": 40} | FRAMING)
    square = [v2.Resize(236, 3), v2.CenterCrop(224)]
    name, work = {
        "audio waveform": ("torchaudio", each(sound)),
        "audio spectrogram": ("torchaudio", each(lambda file: power(sound(file)).log())),
        "audio log_mel": ("torchaudio", each(lambda file: mel(sound(file)).log())),
        "audio mfcc": ("torchaudio", each(lambda file: mfcc(sound(file)))),
        "image pixels": ("torchvision", lambda x: pictures(x, v2.Resize(32, 3), v2.CenterCrop(32))),
        "image picture": ("torchvision", lambda x: pictures(x, v2.Resize((160, 240), 3))),
        "image backbone": ("timm", lambda x: embed(pictures(x, *square))),
        "image grid": ("timm", lambda x: embed(pictures(x, v2.Resize((224, 224), 3)))),
        "series values": ("numpy.loadtxt", each(np.loadtxt)),
        "text tf_idf": ("scikit-learn", HashingVectorizer().transform),
        "text bag_of_words": ("scikit-learn", HashingVectorizer(norm=None).transform),
        "video pixels": ("TorchCodec", each(lambda file: frames_of(file, 32, 4))),
        "video frames": ("TorchCodec", each(lambda file: frames_of(file, 32))),
        "video backbone": ("TorchCodec, timm", each(lambda file: embed(frames_of(file, 224, 4)))),
        "video frame_backbone": ("TorchCodec, timm", each(lambda f: embed(frames_of(f, 224)))),
    }.get(f"{modality} {kind}", (None, None))
    return {name: work} if name else {}


def extract(features: dict, inputs: list) -> list:
    ((modality, feature),) = features.items()
    examples = (
        Example("", text=source) if modality == "text" else Example("", {modality: source})
        for source in inputs
    )
    return list(finish_in_batches(features, ((feature.extract(e), [modality]) for e in examples)))


if __name__ == "__main__":
    torch.set_num_threads(1)
    with scratch_folder(), torch.inference_mode():
        for modality, kinds in FEATURES.items():
            for kind in kinds:
                features = parse_features({modality: {"kind": kind}}, "")
                peers = peer_for(modality, kind)
                for given, inputs in inputs_for(modality, kind).items():
                    race(
                        f"Features, {modality} `{kind}`",
                        given,
                        functools.partial(extract, features, inputs),
                        {name: functools.partial(work, inputs) for name, work in peers.items()},
                    )
