"""Drawing an example's features."""

from typing import Any

import numpy as np

from mmflow.data.shards import Dataset


def draw_example(panel: Any, data: Dataset, row: int) -> None:
    audio, seconds = data.arrays("audio")[row], data.table["seconds"][row].as_py()
    if audio.ndim == 1:
        panel.plot(np.linspace(0, seconds, len(audio)), audio, linewidth=0.4)
        panel.set(xlabel="seconds", ylabel="amplitude")
    else:
        extent = (0, seconds, 0, audio.shape[1])
        panel.imshow(
            audio.T.astype(float), origin="lower", aspect="auto", cmap="magma", extent=extent
        )
        panel.set(xlabel="seconds", ylabel="band")
