"""NS-VQA (Yi et al., 2018): a table of objects, a program, and its exact execution."""

from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from mmflow.core.errors import MmflowError
from mmflow.data.clevr.executor import INVALID, execute
from mmflow.data.clevr.programs import Programs, programs_of
from mmflow.data.clevr.scenes import Scenes, annotations_of
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.vqa.answers import rightness, tally
from mmflow.tasks.vqa.detector import Detector
from mmflow.tasks.vqa.questions import one_question, require
from mmflow.tasks.vqa.reasoning.parser import Parsed
from mmflow.tasks.vqa.reasoning.parsing import ProgramSampler
from mmflow.tasks.vqa.reasoning.symbolic import Symbolic, SymbolicCollator, object_step, tokens_of
from mmflow.tasks.vqa.steps import Step
from mmflow.training.collator import Batch
from mmflow.training.model import Dependency, Facts, Measures, Prediction
from mmflow.training.train_settings import TrainSettings

_IMAGES_AT_ONCE = 1_000


class SceneCollator(SymbolicCollator):
    """Adds each question's true scene to the targets."""

    learns_from = frozenset({"answers", "programs", "scenes"})

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        graphs = annotations_of(data.sides["scenes"], self.world).graphs
        scenes = data.rows_in("scenes")[rows]
        arrays = {name: torch.from_numpy(array[scenes]) for name, array in vars(graphs).items()}
        return super().targets(data, rows) | arrays


class NsVqa(Symbolic):
    """Runs its program on a detector's objects. A question without an image still gets one."""

    class Config(Symbolic.Config):
        detector: str | None = None  # a label; without one, it answers from the corpus's scenes
        samples: PositiveInt = 8
        train: TrainSettings = TrainSettings(epochs=10, batch_size=32)

    dependencies = {"detector": Dependency(Detector, {"attributes": True})}

    @classmethod
    def is_ceiling(cls, config: Any) -> bool:
        return not config.detector  # it then reads the true scene of each test question

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.detector = Detector.inside(facts["detector"]) if "detector" in facts else None
        if self.detector and self.detector.world is not self.world:
            raise MmflowError(
                "This model and its `detector` differ in `concepts`. Give both the same."
            )
        self.collator = SceneCollator(config, self.world, self.vocabulary)
        self.sampler = ProgramSampler(config)
        if not self.detector:
            self.collator.predicts_from = frozenset({"scenes"})

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        return require(data.rows_in("scenes")[rows] >= 0, "scenes")

    def try_out(self, batch: Batch, parsed: Parsed, samples: int) -> tuple[Tensor, Batch]:
        scenes = Scenes(
            *(batch[name].cpu().numpy() for name in ("attributes", "having", "related"))
        )
        rows = np.arange(len(parsed.tokens)) // samples
        answers = execute(Programs.from_prefix(parsed.tokens, self.world), scenes, rows).answers
        is_right = batch["is_answer"].cpu().numpy()[rows, answers] & (answers != INVALID)
        return torch.from_numpy(is_right).to(self.device), {}

    def infer(self, batch: Batch) -> list[Prediction]:
        parsed = self.parse(batch)
        pairs = zip(
            map(self.grammar.text, parsed.tokens),
            parsed.log_probability.exp().tolist(),
            strict=True,
        )
        return [
            {"confidence": round(probability, 4), "program": text} for text, probability in pairs
        ]

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        if not (self.detector or "scenes" in data.sides):
            raise MmflowError("This model answers from scenes. For images, give it a `detector`.")
        parsed = super().predict(data, rows)
        run = self._on_detected if self.detector else self._on_true_scenes
        answers = run(data, rows, tokens_of(parsed, self.grammar))
        tried = data.rows_in("images" if self.detector else "scenes")[rows] >= 0
        return [
            {"answer": answer} | program | ({"invalid": True} if ran and answer is None else {})
            for answer, program, ran in zip(answers, parsed, tried, strict=True)
        ]

    def _on_detected(self, data: Dataset, rows: Rows, tokens: np.ndarray) -> list[str | None]:
        assert self.detector
        answers, images = np.full(len(rows), None), data.rows_in("images")[rows]
        pictured = np.flatnonzero(images >= 0)
        for start in range(0, len(pictured), _IMAGES_AT_ONCE):
            batch_images = pictured[start : start + _IMAGES_AT_ONCE]
            objects = self.detector.detect(data.sides["images"], images[batch_images])
            scenes = objects.scenes(self.world, self.detector.facts["ground"])
            programs = Programs.from_prefix(tokens[batch_images], self.world)
            answers[batch_images] = execute(programs, scenes, np.arange(len(batch_images))).texts()
        return answers.tolist()

    def _on_true_scenes(self, data: Dataset, rows: Rows, tokens: np.ndarray) -> list[str | None]:
        graphs = annotations_of(data.sides["scenes"], self.world).graphs
        programs = Programs.from_prefix(tokens, self.world)
        return execute(programs, graphs, data.rows_in("scenes")[rows]).texts()

    def diagnose(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Measures:
        """A wrong answer is put down to perception if the true scene alone mends it."""
        if "scenes" not in data.sides:
            return {}
        has_scene = data.rows_in("scenes")[rows] >= 0
        tokens, programs = tokens_of(predictions, self.grammar), programs_of(data, self.world)
        by_scene = rightness(data, rows, self._on_true_scenes(data, rows, tokens))
        counts = {"accuracy_true_scenes": tally(by_scene, has_scene)}
        if not self.detector or not programs.sizes.any():
            return counts
        by_program = rightness(data, rows, self._on_detected(data, rows, programs.prefix(rows)))
        wrong = 1 - rightness(data, rows, [prediction["answer"] for prediction in predictions])
        among = has_scene & (data.rows_in("images")[rows] >= 0) & (programs.sizes[rows] > 0)
        return counts | {
            "accuracy_true_programs": tally(by_program, among),
            "errors_of_perception": tally(wrong * by_scene, among),
            "errors_of_parsing": tally(wrong * (1 - by_scene) * by_program, among),
            "errors_of_both": tally(wrong * (1 - by_scene) * (1 - by_program), among),
        }

    @torch.no_grad()
    def explain(self, data: Dataset, row: int) -> list[Step]:
        """Return each step of the program with its result, up to the first that fails."""
        if not self.detector:
            return []
        parsed, ground = self.parse(one_question(self, data, row)), self.detector.facts["ground"]
        objects = self.detector.detect(data.sides["images"], data.rows_in("images")[[row]])
        program = Programs.from_prefix(parsed.tokens, self.world)
        listed, scenes = self.detector.listed(objects, 0), objects.scenes(self.world, ground)
        trace = execute(program, scenes, np.zeros(1, int), trace=True).trace
        steps, places, boxes = [], np.arange(len(listed)), objects.boxes()[0, : len(listed)]
        for token, value, words in zip(
            program.tokens, trace, parsed.attention[0].flip(0), strict=True
        ):
            kind = self.grammar.types[self.grammar.gives[token]]
            result: Any = None
            if value != INVALID and kind in ("set", "object"):
                result = ((value >> places) & 1 if kind == "set" else places == value).astype(float)
            elif value != INVALID:
                result = self.world.answers[value]
            steps.append(
                object_step(self.grammar.names[token], result, listed, boxes, words.cpu().numpy())
            )
            if result is None:
                break
        return steps
