"""Visual question answering: its models, and accuracy by question type."""

import numpy as np
import pyarrow.compute as pc

from mmflow.core.errors import MmflowError
from mmflow.data.questions import CLEVR_TYPES, QUESTION_COLUMNS, SIDE_KEYS
from mmflow.data.shards import LISTED_COLUMNS, Dataset, Rows, schema_of, to_batch
from mmflow.evaluation.scores import Counts
from mmflow.tasks.vqa.answers import rightness, tally
from mmflow.tasks.vqa.model import Supervised
from mmflow.tasks.vqa.splits import QuestionSplitter
from mmflow.training.model import Model, Prediction, Task

_MOST_TYPES = 12
_MODELS = {
    "most_frequent": "baselines:MostFrequent",
    "question_only": "baselines:QuestionOnly",
    "cnn_lstm": "baselines:CnnLstm",
    "stacked_attention": "attention.stacked_attention:StackedAttention",
    "coattention": "attention.coattention:CoAttention",
    "bottom_up_top_down": "attention.bottom_up_top_down:BottomUpTopDown",
    "ban": "attention.ban:Ban",
    "mfb": "attention.mfb:Mfb",
    "mfh": "attention.mfb:Mfh",
    "detector": "detector:Detector",
    "nmn": "reasoning.nmn:Nmn",
    "n2nmn": "reasoning.n2nmn:N2nmn",
    "iep": "reasoning.iep:Iep",
    "ns_vqa": "reasoning.ns_vqa:NsVqa",
    "ns_cl": "reasoning.ns_cl:NsCl",
}


class Vqa(Task):
    models = {name: f"mmflow.tasks.vqa.{place}" for name, place in _MODELS.items()}
    baselines = ("most_frequent",)
    roles = {"question_only": "baseline"}
    splitter = QuestionSplitter
    target_role = "answer"
    illustrator = "mmflow.tasks.vqa.figures:VqaFigures"
    presenter = "mmflow.tasks.vqa.presenter:VqaPresenter"

    def target(self, data: Dataset) -> str:
        if "image_id" not in data.table.column_names:
            raise MmflowError(
                "The task vqa needs a dataset of questions. Use the reader clevr or vqa2, or a "
                "manifest with the columns image, question and answer."
            )
        return "label"

    def prompts(self, model: Model) -> tuple[str, ...]:
        return () if model.is_part else ("question",)

    def with_prompts(self, examples: Dataset, prompts: list[dict[str, str]]) -> Dataset:
        pairs = zip(examples.values("id"), prompts, strict=True)
        questions = [{"image_id": image, "text": own.get("question")} for image, own in pairs]
        batch = to_batch(questions, schema_of(LISTED_COLUMNS | QUESTION_COLUMNS))
        manifest = {**examples.manifest, "side_keys": SIDE_KEYS}
        return Dataset([batch], manifest, {"images": examples})

    def score(
        self, model: Model, data: Dataset, rows: Rows, predictions: list[Prediction]
    ) -> Counts:
        own = model.diagnose(data, rows, predictions) if isinstance(model, Supervised) else {}
        if model.is_part:
            return own
        right = rightness(data, rows, [prediction["answer"] for prediction in predictions])
        counted = {"accuracy": judged(data, rows)}
        if data.table["program"].null_count < len(data):
            from mmflow.tasks.vqa.programs import programs_of

            if (hops := programs_of(data).hops()).any():
                counted["accuracy_multi_step"] = counted["accuracy"] & (hops[rows] > 0)
        kinds = np.array(data.values("question_type", rows), object)
        for kind in question_types(data):
            counted[metric_of(kind)] = counted["accuracy"] & (kinds == kind)
        return {name: tally(right, among) for name, among in counted.items()} | dict(own)


def judged(data: Dataset, rows: Rows) -> np.ndarray:
    """Where there are images, all models are compared on the questions that have one."""
    return (data.rows_in("images")[rows] >= 0) | ("images" not in data.sides)


def question_types(data: Dataset) -> list[str]:
    """The commonest, in an order that is the same for every fold."""
    counts = pc.value_counts(data.table["question_type"].drop_null()).to_pylist()
    kinds = [row["values"] for row in sorted(counts, key=lambda row: -row["counts"])[:_MOST_TYPES]]
    return [kind for kind in CLEVR_TYPES if kind in kinds] + sorted(set(kinds) - set(CLEVR_TYPES))


def metric_of(kind: str) -> str:
    """MLflow takes few marks in a name."""
    return "accuracy_" + "".join(letter if letter.isalnum() else "_" for letter in kind[:60])
