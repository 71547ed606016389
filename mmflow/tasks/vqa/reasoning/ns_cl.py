"""NS-CL (Mao et al., 2019): concepts learned from answers, through a differentiable executor."""

from typing import Any

import numpy as np
import pydantic
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from mmflow.core.settings import Fraction
from mmflow.data.clevr.grammar import END
from mmflow.data.clevr.programs import programs_of
from mmflow.data.clevr.scenes import annotations_of, has_attributes
from mmflow.data.clevr.world import CLEVR_SYNONYMS, World
from mmflow.data.shards import Dataset, Rows
from mmflow.encoders.images import ImageEncoderSettings
from mmflow.tasks.vqa.answers import rightness, tally
from mmflow.tasks.vqa.concepts import world_in
from mmflow.tasks.vqa.detector import Detector, true_centres
from mmflow.tasks.vqa.layers import picture_size
from mmflow.tasks.vqa.objects import Objects, pair_up
from mmflow.tasks.vqa.questions import has_image, one_question, require
from mmflow.tasks.vqa.reasoning.constraints import WellTyped
from mmflow.tasks.vqa.reasoning.mentions import MENTION_ARRAYS, Lexicon, MaskedVocabulary, Mentioned
from mmflow.tasks.vqa.reasoning.parser import Parsed
from mmflow.tasks.vqa.reasoning.parsing import ProgramSampler
from mmflow.tasks.vqa.reasoning.perception import Perception
from mmflow.tasks.vqa.reasoning.soft_executor import SURE, Concepts, execute_softly
from mmflow.tasks.vqa.reasoning.symbolic import Symbolic, SymbolicCollator, object_step
from mmflow.tasks.vqa.steps import Step
from mmflow.tasks.vqa.wording import Vocabulary
from mmflow.training.collator import Batch
from mmflow.training.model import Dependency, Facts, Measures, Prediction
from mmflow.training.train_settings import TrainSettings

_AT_ONCE = 256


def lexicon_of(config: Any, world: World) -> Lexicon:
    """Return the phrases that name a model's concepts."""
    return Lexicon(world, {**CLEVR_SYNONYMS, **config.synonyms})


class ObjectCollator(SymbolicCollator):
    """Adds what perception needs of each detected object, and which questions are `pictured`."""

    def __init__(
        self,
        config: Any,
        world: World,
        vocabulary: Vocabulary,
        detector: Detector,
        perception: Perception,
    ) -> None:
        super().__init__(config, world, vocabulary)
        self._lexicon = lexicon_of(config, world)
        self._detector, self._perception = detector, perception

    def accepts(self, data: Dataset, rows: Rows) -> np.ndarray:
        return has_image(data, rows)

    def objects(self, data: Dataset, rows: Rows) -> Objects:
        """Return what the detector finds in the image of each of these questions."""
        return self._detector.detect(data.sides["images"], data.rows_in("images")[rows])

    def difficulty(self, data: Dataset, rows: Rows) -> np.ndarray:
        """A question's letters, and five for each object. Those without an image come last."""
        objects, pictured = np.full(len(rows), np.inf), np.flatnonzero(has_image(data, rows))
        for some in np.array_split(pictured, -(-len(pictured) // _AT_ONCE)):
            objects[some] = self.objects(data, rows[some]).real.sum(axis=1)
        return self.lengths(data, rows) + 5 * objects

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        batch, pictured = super().inputs(data, rows), has_image(data, rows)
        if self.config.programs == 0:
            mentions = self._lexicon.find(list(map(self.text.words_of, data.values("text", rows))))
            batch |= {name: torch.from_numpy(array) for name, array in mentions.items()}
        if len(rows := rows[pictured]):
            objects, images = self.objects(data, rows), data.rows_in("images")[rows]
            real = objects.at_least_one()
            batch |= self._perception.inputs(data.sides["images"], images, objects.centres, real)
        return batch | {"pictured": torch.from_numpy(pictured)}


class NsCl(Symbolic):
    """Learns what colours, shapes and relations look like from the answers to questions."""

    class Config(Symbolic.Config, ImageEncoderSettings):
        """A `backbone` is frozen. Without one, a CNN is trained."""

        detector: str  # the label of one that learns from positions alone
        programs: NonNegativeInt | None = 0  # that it may see; null is all of them
        synonyms: dict[str, list[str]] = {}  # further words for a value, relation or attribute
        entropy: NonNegativeFloat = 0.05
        channels: int = pydantic.Field(64, ge=2)
        dropout: Fraction = 0
        curriculum: NonNegativeInt = 2
        cloning: NonNegativeInt = 0
        samples: PositiveInt = 8
        train: TrainSettings = TrainSettings(epochs=5, batch_size=32)

    needs = {"image": ("picture",)}
    # It may see no attribute labels, and so neither may its detector.
    dependencies = {"detector": Dependency(Detector, {"attributes": False})}

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts = super().survey(config, data, rows) | {"size": picture_size(data)}
        if config.programs == 0:
            vocabulary = MaskedVocabulary([], lexicon_of(config, world_in(facts)))
            questions = map(vocabulary.numbered_words, set(data.values("text", rows)))
            facts |= {"words": sorted(set().union(*questions)), "masks_concepts": True}
        return facts

    def new_vocabulary(self) -> Vocabulary:
        if not self.facts.get("masks_concepts"):
            return super().new_vocabulary()
        return MaskedVocabulary(self.facts["words"], lexicon_of(self.config, self.world))

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.detector = Detector.inside(facts["detector"])
        self.perception = Perception(config, self.world, facts["size"][0])
        self.collator = ObjectCollator(
            config, self.world, self.vocabulary, self.detector, self.perception
        )
        self.sampler = ProgramSampler(config, difficulty=self.collator.difficulty)

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        """A program without an image still teaches the parser."""
        return require(has_image(data, rows), "images") | data.has("program")[rows]

    def writing(self, batch: Batch, samples: int) -> WellTyped:
        if self.config.programs != 0:
            return super().writing(batch, samples)
        arrays = {name: batch[name].cpu().numpy().repeat(samples, 0) for name in MENTION_ARRAYS}
        return Mentioned(self.world, arrays, self.facts.get("masks_concepts", False))

    def _execute(self, concepts: Concepts, tokens: np.ndarray) -> tuple[Tensor, list[Tensor]]:
        with torch.autocast(self.device.type, enabled=False):
            return execute_softly(tokens, concepts, self.world, hard=not torch.is_grad_enabled())

    def try_out(self, batch: Batch, parsed: Parsed, samples: int) -> tuple[Tensor, Batch]:
        """The concepts make the answer likely under the mixture of a question's programs."""
        rewards = torch.zeros(len(parsed.tokens), device=self.device)
        if not (pictured := batch["pictured"].repeat_interleave(samples)).any():
            return rewards, {}
        concepts = Concepts(
            *(part.repeat_interleave(samples, 0) for part in self.perception(batch))
        )
        log_probabilities = self._execute(concepts, parsed.tokens[pictured.cpu().numpy()])[0]
        is_answer = batch["is_answer"].repeat_interleave(samples, 0)[pictured]
        is_answer = is_answer[:, : log_probabilities.shape[1]]
        right = log_probabilities.masked_fill(~is_answer, -1e3).amax(1).clamp(min=-3 * SURE)
        rewards[pictured] = right.detach().exp()
        losses = np.log(samples) - right.view(-1, samples).logsumexp(1)
        return rewards, {"answer": losses.mean()}

    def infer(self, batch: Batch) -> list[Prediction]:
        tokens = self.parse(batch).tokens
        probabilities, numbers = self._execute(self.perception(batch), tokens)[0].softmax(1).max(1)
        found = zip(
            numbers.tolist(), probabilities.tolist(), map(self.grammar.text, tokens), strict=True
        )
        return [
            {
                "answer": self.world.answers[number],
                "confidence": round(probability, 4),
                "program": text,
            }
            for number, probability, text in found
        ]

    def _named(self, data: Dataset, rows: Rows) -> tuple[Objects, Concepts]:
        """The detected objects, with the learned concepts as their attributes."""
        objects = self.collator.objects(data, rows)
        concepts = self.perception(self.on_device(self.inputs(data, rows)))
        probabilities = concepts.values.exp().cpu().numpy()
        return Objects(objects.real, objects.centres, probabilities, objects.features), concepts

    @torch.no_grad()
    def diagnose(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Measures:
        """Each image's objects count once, with its first question."""
        if "scenes" not in data.sides or not has_attributes(data.sides["scenes"], self.world):
            return {}
        world, scenes = self.world, data.rows_in("scenes")[rows]
        truth = annotations_of(data.sides["scenes"], world)
        places = np.flatnonzero(has_image(data, rows) & (scenes >= 0))
        firsts = set(places[np.unique(scenes[places], return_index=True)[1]])
        concepts, answers = (
            np.zeros((len(world.attributes), len(rows), 2)),
            np.full(len(rows), None),
        )
        for start in range(0, len(places), _AT_ONCE):
            batch_places = places[start : start + _AT_ONCE]
            objects, seen = self._named(data, rows[batch_places])
            centres, attributes = (
                true_centres(data, rows[batch_places], world),
                objects.attributes(world),
            )
            for n, place in ((n, place) for n, place in enumerate(batch_places) if place in firsts):
                real = truth.real[scenes[place]]
                found, true = pair_up(objects.centres[n, objects.real[n]], centres[n, real])
                same = attributes[n, found] == truth.attributes[scenes[place], true]
                concepts[:, place] = np.stack(
                    [same.sum(axis=0), [real.sum()] * len(concepts)], axis=1
                )
            tokens = programs_of(data, world).prefix(rows[batch_places])
            if (given := tokens[:, 0] != END).any():
                seen = Concepts(*(part[torch.from_numpy(given)] for part in seen))
                numbers = self._execute(seen, tokens[given])[0].argmax(1).tolist()
                answers[batch_places[given]] = [world.answers[number] for number in numbers]
        right = rightness(data, rows, list(answers))
        return {
            "accuracy_true_programs": tally(right, answers.astype(bool)),
            "concept_accuracy": concepts.sum(axis=0),
            **{
                f"concept_{name}": counts
                for name, counts in zip(world.attributes, concepts, strict=True)
            },
        }

    @torch.no_grad()
    def explain(self, data: Dataset, row: int) -> list[Step]:
        """Return the objects that each step of the program picks out, and the answer."""
        parsed = self.parse(one_question(self, data, row))
        objects, concepts = self._named(data, np.array([row]))
        log_probabilities, sets = self._execute(concepts, parsed.tokens)
        grammar, steps, listed = self.grammar, [], objects.listed(0, self.world)
        for place, name in enumerate(grammar.decode(parsed.tokens[0])):
            kind = grammar.types[grammar.gives[grammar.number[name]]]
            result = sets[place][0, : len(listed)]
            shown: Any = (result.sigmoid() if kind == "set" else result).cpu().numpy()
            if not place or kind in ("set", "object"):
                shown = shown if place else self.world.answers[int(log_probabilities.argmax())]
                words = parsed.attention[0, place].cpu().numpy()
                steps.append(object_step(name, shown, listed, objects.boxes()[0], words))
        return steps[::-1]
