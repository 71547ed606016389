"""What `mmflow predict` adds to an answer: unknown words, the steps, and a picture of them."""

import math

import numpy as np

from mmflow.core.figures import new_figure, save_figure, shorten
from mmflow.data.images import load_image
from mmflow.tasks.vqa.drawing import draw_step, picture_of
from mmflow.tasks.vqa.steps import Step
from mmflow.training.model import Prediction
from mmflow.training.presentation import Case, Presenter

_COLUMNS = 4
_SIDE = 480


class VqaPresenter(Presenter):
    """Adds a model's steps to its answer, and can draw them."""

    def present(self, case: Case) -> Prediction:
        if not hasattr(self.model, "explain"):
            return {}
        question, found = case.data.table["text"][case.row].as_py() or "", Prediction()
        words = []
        if question:  # a detector gets none
            words = self.model.vocabulary.words_of(question)
            found["unknown_words"] = self.model.vocabulary.unknown(question)
        if hasattr(self.model, "parse_of") and (parse := self.model.parse_of(question)):
            found["parse"] = parse
        steps = self.model.explain(case.data, case.row)
        if details := [step.details for step in steps if step.details]:
            found["steps"] = details
        if self.out:
            steps = [Step("image"), *steps]
            columns, rows = min(len(steps), _COLUMNS), math.ceil(len(steps) / _COLUMNS)
            figure, panels = new_figure(rows, columns, 2.2, max(2.3 * columns, 6))
            picture = _picture(case)
            for panel, step in zip(panels, steps, strict=False):
                draw_step(panel, picture, step, words)
            for panel in panels[len(steps) :]:
                panel.axis("off")
            if question:
                answer = case.prediction["answer"] or "no answer"
                figure.suptitle(f"{shorten(question, 300)}  {answer}", wrap=True, size=10)
            save_figure(figure, file := self.file_for(case.example, ".png"))
            found["picture"] = str(file)
        return found


def _picture(case: Case) -> np.ndarray | None:
    """The input itself, since what is stored can be a thumbnail."""
    if "image" not in case.example.media:
        return picture_of(case.data, case.row)
    image = load_image(case.example.media["image"], _SIDE)
    image.thumbnail((_SIDE, _SIDE))
    return np.asarray(image)
