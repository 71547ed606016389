"""Pictures of what a speech model heard."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from mmflow.core.figures import new_figure, shorten
from mmflow.data.pictures import draw_example
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.evaluation.splits import Fold
from mmflow.training.model import Illustrator, Model, Prediction


class SpeechFigures(Illustrator):
    def figures(
        self, model: Model, data: Dataset, fold: Fold, rows: Rows, predictions: list[Prediction]
    ) -> Iterator[tuple[str, Figure]]:
        if model.instant:
            return
        chosen = evenly_spaced(len(rows), 3)
        figure, panels = new_figure(rows=len(chosen), height=1.7)
        for panel, position in zip(panels, chosen, strict=True):
            draw_example(panel, data, rows[position])
            said, heard = data.values("text", rows[[position]])[0], predictions[position]["text"]
            panel.set_title(f"said: {shorten(said)}\nheard: {shorten(heard)}", loc="left")
        yield "examples", figure
