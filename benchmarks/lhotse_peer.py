"""lhotse's side of speech_data.py."""

import os
import sys
import time
from pathlib import Path

import lhotse
import torch
from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset
from lhotse.recipes import prepare_librispeech

WRITERS = {"lilcom": lhotse.LilcomChunkyWriter, "numpy": lhotse.NumpyFilesWriter}


def extract(corpus: str, out: str, jobs: str, storage: str) -> None:
    # One thread a job, in the processes that lhotse spawns too. Otherwise they fight for cores.
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    (part,) = prepare_librispeech(corpus, dataset_parts="train-clean-100").values()
    cuts = part["cuts"]
    # The same work as mmflow's: a 320-point FFT and 80 bands, with none of Kaldi's extra steps.
    config = lhotse.FbankConfig(
        frame_length=0.02,
        round_to_power_of_two=False,
        remove_dc_offset=False,
        preemph_coeff=0,
        window_type="hanning",
        low_freq=0,
        high_freq=8000,
    )
    cuts = cuts.compute_and_store_features(
        lhotse.Fbank(config), f"{out}/features", num_jobs=int(jobs), storage_type=WRITERS[storage]
    )
    cuts.to_file(f"{out}/cuts.jsonl")


def load(out: str, workers: str, batch_seconds: str) -> None:
    """Prints the seconds that the second of two epochs took."""
    cuts = lhotse.CutSet.from_file(Path(out, "cuts.jsonl")).to_eager()
    sampler = DynamicBucketingSampler(cuts, max_duration=float(batch_seconds), shuffle=True)
    loader = torch.utils.data.DataLoader(
        K2SpeechRecognitionDataset(),
        sampler=sampler,
        batch_size=None,
        num_workers=int(workers),
        persistent_workers=int(workers) > 0,
    )
    for epoch in range(2):
        sampler.set_epoch(epoch)
        start = time.perf_counter()
        assert sum(len(batch["inputs"]) for batch in loader) == len(cuts)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    {"extract": extract, "load": load}[sys.argv[1]](*sys.argv[2:])
