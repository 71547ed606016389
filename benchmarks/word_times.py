"""Forced alignment by wav2vec2, through `predict`, against GRID's own word times.

The first 50 clips are left out, since the rule that widens CTC's spikes was checked on them.
"""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
from decoding import pretrained
from measure import corpora

import mmflow
from mmflow.data.corpora.grid import Grid
from mmflow.training.model_dir import save_model

LAG = 0.04  # of the sound behind the .align files

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        model, data = pretrained("grid", "grid")
        about = {"task": "speech", "model": "wav2vec2", "features": data.manifest["features"]}
        save_model(Path("model"), model, about, np.zeros(0), {})
        predictor, errors = mmflow.load("model"), []
        for example in sorted(Grid().examples(corpora() / "grid"), key=lambda clip: clip.id)[50:]:
            words = predictor.predict(example.media["audio"], transcript=example.text)["words"]
            found = [*(word["start"] for word in words), words[-1]["end"]]
            errors += [t - LAG - e["seconds"] for t, e in zip(found, example.events, strict=True)]
    errors = 1e3 * np.abs(errors)
    print(
        f"{len(errors)} boundaries: median {np.median(errors):.0f} ms, mean {errors.mean():.0f} ms"
    )
    print(f"within 40 ms: {np.mean(errors <= 40):.1%}; within 100 ms: {np.mean(errors <= 100):.1%}")
