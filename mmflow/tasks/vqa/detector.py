"""An object detector that learns from centres alone, after CenterNet (Zhou et al., 2019).

Each cell of a map gives the probability that an object's centre lies in it, the offset to that
centre, and the object's attributes. An object is a peak of that probability.
"""

import weakref
from dataclasses import fields
from typing import Any, Self

import numpy as np
import pydantic
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.data.clevr.scenes import annotations_of
from mmflow.data.clevr.world import MOST_OBJECTS, World
from mmflow.data.shards import Dataset, Rows
from mmflow.encoders.images import ImageEncoderSettings
from mmflow.evaluation.splits import Fold
from mmflow.tasks.vqa.concepts import ConceptSettings, survey_concepts, world_in
from mmflow.tasks.vqa.layers import Stem, convolution, picture_size, pictures
from mmflow.tasks.vqa.objects import Objects, count_matches, fit_ground
from mmflow.tasks.vqa.questions import require
from mmflow.tasks.vqa.steps import Step
from mmflow.tasks.vqa.supervision import view
from mmflow.training.collator import Batch, Collator
from mmflow.training.model import Facts, Measures, Prediction, Run
from mmflow.training.neural import Neural
from mmflow.training.train_settings import TrainSettings

_SPREAD = 0.8  # of the target's Gaussian, in cells
_PIXELS_AT_ONCE = 1 << 19


class Detector(Neural):
    """Finds objects for other models, and is scored on its own."""

    class Config(Neural.Config, ImageEncoderSettings, ConceptSettings):
        """A `backbone` is fine-tuned. Without one, a small new network is trained."""

        width: int = pydantic.Field(64, ge=2)
        attributes: bool = True  # if not, it learns from positions alone
        most_objects: PositiveInt = pydantic.Field(16, le=MOST_OBJECTS)
        threshold: float = pydantic.Field(0.3, gt=0, lt=1)
        average: bool = False  # attributes, over the mirror image and the cells around a peak
        train: TrainSettings = TrainSettings(epochs=10, batch_size=8)

    needs = {"image": ("picture",)}

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts: Facts = {"size": picture_size(data)}
        if config.attributes:
            facts |= survey_concepts(config, data)
            rows, world = rows[_annotated_images(data, rows)], world_in(facts)
            truth, scenes = (
                annotations_of(data.sides["scenes"], world),
                data.rows_in("scenes")[rows],
            )
            real = truth.real[scenes]
            known = true_centres(data, rows, world), truth.attributes[scenes], truth.ground[scenes]
            centres, attributes, ground = (array[real] for array in known)
            facts["ground"] = fit_ground(centres, attributes, ground, world).tolist()
        return facts

    @classmethod
    def inside(cls, facts: Facts) -> Self:
        """A frozen detector within another model, whose weights will be loaded."""
        detector = cls(cls.Config.model_validate(facts["settings"]), facts["facts"])
        return detector.requires_grad_(False)

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.world = world_in(facts)
        self.has_encoder = config.image_encoder is not None
        width, self.stride = config.width, 8 if self.has_encoder else 4
        self.collator = CentreCollator(self.world, config.attributes, facts["size"], self.stride)
        backbone: Any = self.has_encoder and config.new_image_encoder(facts["size"][0], 16)
        self.body: Any = backbone or Stem(width, 4, 2)
        if backbone:
            with torch.no_grad():
                maps = backbone.pyramid(backbone.blank())
            self.laterals = nn.ModuleList(nn.Conv2d(m.shape[1], width, 1) for m in maps)
        self.height = nn.Parameter(torch.zeros(width))  # what is higher up is farther, and smaller
        self.neck = convolution(width, width)
        self.head = nn.Conv2d(width, 3 + len(self.world.values) * config.attributes, 1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias[:1], -4)  # nearly all cells are empty
        self.to(memory_format=torch.channels_last)
        self._found: weakref.WeakKeyDictionary[Dataset, Any] = weakref.WeakKeyDictionary()

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        summary = super().fit(data, fold, run)
        self._found.clear()  # of the last epoch, which need not be the one that was kept
        return summary

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Features and outputs, each (images, channels, rows, columns)."""
        if self.has_encoder:
            fine, coarse = map(nn.Module.__call__, self.laterals, self.body.pyramid(pixels))
            maps = fine + F.interpolate(coarse, fine.shape[2:])
        else:
            maps = self.body(pixels)
        down = torch.linspace(-2, 2, maps.shape[2], device=maps.device)
        features = self.neck(maps + (self.height[:, None] * down)[..., None].to(maps.dtype))
        return features, self.head(features).float()

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        return _annotated_images(data, rows)

    def loss(self, batch: Batch) -> Tensor:
        outputs = self(batch["pixels"])[1]
        places, outputs = _cell_centres(outputs), outputs.flatten(2).transpose(1, 2)
        offsets = batch["cells"][:, None] - places[:, None]  # (images, cells, objects, 2)
        squared, nearest = offsets.square().sum(3).min(2)
        offsets = offsets.take_along_dim(nearest[..., None, None], 2)[:, :, 0]
        heat, is_centre = (-squared / (2 * _SPREAD**2)).exp(), offsets.abs().amax(2) <= 0.5
        logits, probability = outputs[..., 0], outputs[..., 0].sigmoid()
        missed = (1 - probability) ** 2 * F.softplus(-logits)
        invented = (1 - heat) ** 4 * probability**2 * F.softplus(logits)
        # Cells beside a centre learn the object too, since a peak can fall on them.
        near = (outputs[..., 1:3] - offsets).abs().sum(2) / 4
        if self.config.attributes:
            values = batch["attributes"].take_along_dim(nearest[..., None], 1)
            near = near - self._log_probabilities(outputs[..., 3:]).gather(2, values).sum(2) / 2
        return (torch.where(is_centre, missed, invented) + heat * near).sum(1).mean()

    def train(self, mode: bool = True) -> Self:
        """Inside another model it never trains. Elsewhere what it found is now out of date."""
        if not self.head.weight.requires_grad:
            return super().train(False)
        self._found.clear()
        return super().train(mode)

    def detect(self, images: Dataset, rows: Rows) -> Objects:
        """Each image is looked at once, however many questions ask about it."""
        found, (width, height) = self._found.setdefault(images, {}), self.facts["size"]
        new = np.array([row for row in dict.fromkeys(rows.tolist()) if row not in found], int)
        for start in range(0, len(new), count := 1 + _PIXELS_AT_ONCE // (width * height)):
            objects = self._peaks(pictures(images, batch_images := new[start : start + count]))
            arrays = [getattr(objects, field.name) for field in fields(Objects)]
            found.update(zip(batch_images.tolist(), zip(*arrays, strict=True), strict=True))
        return Objects(*map(np.stack, zip(*map(found.get, rows.tolist()), strict=True))).trimmed()

    @torch.no_grad()
    def _peaks(self, pixels: np.ndarray) -> Objects:
        with torch.autocast(self.device.type, enabled=False):
            images = torch.from_numpy(pixels).to(self.device)
            features, outputs = super().train(False)(images)
            if self.config.average:
                both = (outputs + self(images.flip(2))[1].flip(3)) / 2
                weights = both[:, :1].sigmoid() + 1e-9
                sums, totals = (
                    F.avg_pool2d(numerator, 3, 1, 1) for numerator in (both * weights, weights)
                )
                outputs[:, 3:] = (sums / totals)[:, 3:]
        probability = outputs[:, :1].sigmoid()
        peaks = (probability * (probability == F.max_pool2d(probability, 3, 1, 1))).flatten(1)
        scores, cells = peaks.topk(min(self.config.most_objects, peaks.shape[1]))
        at_peaks = outputs.flatten(2).take_along_dim(cells[:, None], 2).transpose(1, 2)
        centres = (_cell_centres(outputs)[cells] + at_peaks[..., 1:3]) * self.stride
        found = {
            "real": scores > self.config.threshold,
            "centres": centres / centres.new_tensor(self.facts["size"]),
            "probabilities": self._log_probabilities(at_peaks[..., 3:]).exp(),
            "features": features.flatten(2).take_along_dim(cells[:, None], 2).transpose(1, 2),
        }
        return Objects(**{name: value.cpu().numpy() for name, value in found.items()})

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        """An image's objects go with the first question about it."""
        predictions: list[Prediction] = [{} for _ in rows]
        images, first = np.unique(data.rows_in("images")[rows], return_index=True)
        if len(first := first[images >= 0]):
            objects = self.detect(data.sides["images"], images[images >= 0])
            for number, place in enumerate(first):
                predictions[place]["objects"] = self.listed(objects, number)
        return predictions

    def listed(self, objects: Objects, image: int) -> list[dict[str, Any]]:
        """Return the objects that it has found in one of some images, as JSON."""
        return objects.listed(image, self.world, self.facts.get("ground"))

    def _log_probabilities(self, logits: Tensor) -> Tensor:
        """The values of each attribute share a softmax."""
        if not logits.shape[-1]:
            return logits
        sizes = [len(values) for values in self.world.attributes.values()]
        return torch.cat([each.log_softmax(-1) for each in logits.split(sizes, -1)], -1)

    def explain(self, data: Dataset, row: int) -> list[Step]:
        """Return one step, which shows the objects in a question's image."""
        objects = self.detect(data.sides["images"], data.rows_in("images")[[row]])
        real = objects.real[0]
        return [Step(f"{real.sum()} objects", objects.boxes()[0, real], np.ones(real.sum()))]

    def diagnose(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Measures:
        names = ["object_f1"] * self.config.attributes + ["position_f1"]
        counts = {name: np.zeros((len(rows), 2)) for name in names}
        listed = np.flatnonzero(["objects" in prediction for prediction in predictions])
        listed = listed[data.rows_in("scenes")[rows[listed]] >= 0]
        for place in listed[np.unique(data.rows_in("images")[rows[listed]], return_index=True)[1]]:
            truth = annotations_of(data.sides["scenes"], self.world)
            scene = data.rows_in("scenes")[rows[place]]
            found, real = predictions[place]["objects"], truth.real[scene]
            centres = true_centres(data, rows[[place]], self.world)[0, real]
            for name in names:
                attributes = truth.attributes[scene, real] if name == "object_f1" else None
                matches = count_matches(found, centres, attributes, self.world)
                counts[name][place] = 2 * matches, len(found) + real.sum()
        return counts


class CentreCollator(Collator):
    """Gives `pixels`, their objects' centres in `cells` of the map, and perhaps `attributes`."""

    def __init__(self, world: World, attributes: bool, size: list[int], stride: int) -> None:
        self._world = world
        self._attributes, self._size, self._stride = attributes, size, stride

    def visible(self, data: Dataset, training: bool) -> Dataset:
        if not training:
            return view(data, frozenset())
        return view(data, frozenset({"scenes" if self._attributes else "positions"}))

    def augment(
        self, batch: Batch, data: Dataset, rows: Rows, random: np.random.Generator
    ) -> Batch:
        """Shifted by up to two cells, and mirrored half of the time."""
        truth = annotations_of(data.sides["scenes"], self._world)
        scenes = data.rows_in("scenes")[rows]
        pixels = pictures(data.sides["images"], data.rows_in("images")[rows])
        centres, reach = true_centres(data, rows, self._world) * self._size, 2 * self._stride
        for picture, picture_centres in zip(pixels, centres, strict=True):
            across, down = random.integers(-reach, reach + 1, 2)
            picture[:] = np.roll(picture, (down, across), (0, 1))
            picture_centres += across, down
            if random.random() < 0.5:
                picture[:], picture_centres[:, 0] = (
                    picture[:, ::-1],
                    picture.shape[1] - picture_centres[:, 0],
                )
        centres[~truth.real[scenes]] = -1e3
        arrays = {"pixels": pixels, "cells": (centres / self._stride).astype(np.float32)}
        if self._attributes:
            arrays["attributes"] = truth.attributes[scenes].clip(0).astype(np.int64)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _annotated_images(data: Dataset, rows: Rows) -> np.ndarray:
    """One question for each image that has a scene."""
    images = np.where(data.rows_in("scenes")[rows] >= 0, data.rows_in("images")[rows], -1)
    first = np.isin(np.arange(len(rows)), np.unique(images, return_index=True)[1])
    return require(first & (images >= 0), "images with scenes")


def true_centres(data: Dataset, rows: Rows, world: World) -> np.ndarray:
    """(rows, objects, 2), as shares of the image."""
    sizes = data.sides["images"].arrays("image_size").padded(data.rows_in("images")[rows])
    pixels = annotations_of(data.sides["scenes"], world).pixels[data.rows_in("scenes")[rows]]
    return pixels / sizes[:, None]


def _cell_centres(maps: Tensor) -> Tensor:
    """(cells, 2): across and down."""
    down, across = (torch.arange(size, device=maps.device) + 0.5 for size in maps.shape[2:])
    return torch.cartesian_prod(down, across).flip(1)
