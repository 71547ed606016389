"""Visual question answering: its models, and accuracy by question type."""

import functools
from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc

from mmflow.core.errors import MmflowError
from mmflow.data.questions import CLEVR_TYPES, QUESTION_COLUMNS, SIDE_KEYS
from mmflow.data.shards import LISTED_COLUMNS, Dataset, Rows, schema_of, to_batch
from mmflow.evaluation.metrics import Mean, Metric, Record, Records, measure_names, measured
from mmflow.tasks.vqa.answers import rightness
from mmflow.tasks.vqa.splits import QuestionSplitter
from mmflow.training.model import Estimator, Prediction
from mmflow.training.task import Task

_MOST_TYPES = 12
_MODELS = {
    "most_frequent": "baselines:MostFrequent",
    "question_only": "baselines:QuestionOnly",
    "cnn_lstm": "baselines:CnnLstm",
    "stacked_attention": "attention.stacked_attention:StackedAttention",
    "coattention": "attention.coattention:CoAttention",
    "bottom_up_top_down": "attention.bottom_up_top_down:BottomUpTopDown",
    "top_down": "attention.bottom_up_top_down:BottomUpTopDown",
    "ban": "attention.ban:Ban",
    "mfb": "attention.mfb:Mfb",
    "mfh": "attention.mfb:Mfb",
    "detector": "detector:Detector",
    "nmn": "reasoning.nmn:Nmn",
    "n2nmn": "reasoning.n2nmn:N2nmn",
    "iep": "reasoning.iep:Iep",
    "ns_vqa": "reasoning.ns_vqa:NsVqa",
    "ns_cl": "reasoning.ns_cl:NsCl",
}


class Vqa(Task):
    """Answering questions about images.

    A record holds the `truth`, the `answer` and its `credit`, and the question's `type` and `hops`.
    """

    models = {name: f"mmflow.tasks.vqa.{place}" for name, place in _MODELS.items()}
    presets = {"mfh": {"blocks": 2}, "top_down": {"bottom_up": False}}
    components = ("detector",)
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

    def prompts(self, model: Estimator) -> tuple[str, ...]:
        return () if self.is_component(type(model)) else ("question",)

    def with_prompts(self, examples: Dataset, prompts: list[dict[str, str]]) -> Dataset:
        pairs = zip(examples.values("id"), prompts, strict=True)
        questions = [{"image_id": image, "text": prompt.get("question")} for image, prompt in pairs]
        batch = to_batch(questions, schema_of(LISTED_COLUMNS | QUESTION_COLUMNS))
        manifest = {**examples.manifest, "side_keys": SIDE_KEYS}
        return Dataset([batch], manifest, {"images": examples})

    def records(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> list[Record]:
        records = super().records(data, rows, predictions)
        if not (records and "answer" in records[0]):
            return records
        credits = rightness(data, rows, [record["answer"] for record in records]).tolist()
        # Where there are images, all models are compared on the questions that have one.
        is_judged = (data.rows_in("images")[rows] >= 0) | ("images" not in data.sides)
        columns = (
            credits,
            is_judged,
            data.values("question_type", rows),
            hops_of(data)[rows].tolist(),
        )
        for record, credit, judged, kind, hops in zip(records, *columns, strict=True):
            record |= {"credit": credit if judged else None, "type": kind, "hops": hops}
        return records

    def metrics(self, data: Dataset, records: Records) -> Mapping[str, Metric]:
        further = {
            name: measured(name, lower_is_better=name.startswith("errors"))
            for name in measure_names(records)
        }
        if records and "answer" not in records[0]:  # a detector's
            return further
        metrics: dict[str, Metric] = {"accuracy": Mean(lambda record: record["credit"])}
        if hops_of(data).any():
            metrics["accuracy_multi_step"] = Mean(_multi_step_credit)
        for kind in question_types(data):
            metrics[metric_of(kind)] = _accuracy_of_type(kind)
        return metrics | further


@functools.lru_cache(4)
def hops_of(data: Dataset) -> np.ndarray:
    """Count each program's `relate` and `same_*` nodes, which go from an object to others."""
    programs = data.table["program"]
    functions = pc.struct_field(pc.list_flatten(programs), "function")
    is_hop = pc.match_substring_regex(functions, "^(relate|same_)")
    rows = pc.list_parent_indices(programs).filter(is_hop)
    return np.bincount(rows.to_numpy(), minlength=len(data))


def _multi_step_credit(record: Record) -> float | None:
    return record["credit"] if record["hops"] else None


def _accuracy_of_type(kind: str) -> Metric:
    return Mean(lambda record: record["credit"] if record["type"] == kind else None)


def question_types(data: Dataset) -> list[str]:
    """The commonest, in an order that is the same for every fold."""
    counts = pc.value_counts(data.table["question_type"].drop_null()).to_pylist()
    kinds = [row["values"] for row in sorted(counts, key=lambda row: -row["counts"])[:_MOST_TYPES]]
    return [kind for kind in CLEVR_TYPES if kind in kinds] + sorted(set(kinds) - set(CLEVR_TYPES))


def metric_of(kind: str) -> str:
    """MLflow takes few marks in a name."""
    return "accuracy_" + "".join(letter if letter.isalnum() else "_" for letter in kind[:60])
