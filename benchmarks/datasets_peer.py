"""Parquet files with embedded audio to 80 log-mel bands, with Hugging Face's `datasets.map`.

python datasets_peer.py FOLDER CACHE PROCESSES DECODER

DECODER is `torchcodec`, which `datasets` uses by default, or `soundfile`, which is quicker.
"""

import io
import sys

import datasets
import soundfile
import torch
import torchaudio

folder, cache, processes, decoder = sys.argv[1:]
torch.set_num_threads(1)
datasets.disable_progress_bars()
mel = torchaudio.transforms.MelSpectrogram(16_000, 320, hop_length=160, n_mels=80)


def log_mel(row: dict) -> dict:
    if decoder == "soundfile":
        samples = torch.from_numpy(
            soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")[0]
        )
    else:
        samples = row["audio"].get_all_samples().data[0]
    return {"features": mel(samples).clamp(min=1e-10).log().T.half().numpy()}


data = datasets.load_dataset("parquet", data_dir=folder, cache_dir=cache, split="train")
data = data.cast_column("audio", datasets.Audio(16_000, decode=decoder == "torchcodec"))
data = data.map(log_mel, remove_columns="audio", num_proc=int(processes))
print(len(data))
