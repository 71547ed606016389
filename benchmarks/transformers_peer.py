"""The mean and deviation of each of Whisper's layers, by transformers' own calls.

python transformers_peer.py LIST MODEL
"""

import sys
from pathlib import Path

import av
import numpy as np
import torch
import transformers

BATCH = 4
table, name = sys.argv[1:]
# As mmflow chooses it.
precision = torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
encoder = transformers.AutoModel.from_pretrained(name, dtype=precision).encoder


def decode(file: str) -> np.ndarray:
    resampler = av.AudioResampler("flt", "mono", 16_000)
    with av.open(file) as container:
        frames = [part for frame in container.decode(audio=0) for part in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


files, vectors = Path(table).read_text().splitlines()[1:], []
with torch.inference_mode():
    for start in range(0, len(files), BATCH):
        clips = list(map(decode, files[start : start + BATCH]))
        bands = extractor(clips, sampling_rate=16_000, return_tensors="pt").input_features
        layers = encoder(bands.to(precision), output_hidden_states=True).hidden_states[1:]
        for row, clip in enumerate(clips):
            steps = torch.cat([layer[row, : len(clip) // 320] for layer in layers], dim=1).float()
            vectors.append(torch.cat([steps.mean(dim=0), steps.std(dim=0)]))
np.save("features.npy", torch.stack(vectors).numpy())
