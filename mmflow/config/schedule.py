"""The fits that an experiment stands for: parts of models, search trials, then final fits."""

import functools
from typing import Any, NamedTuple

import numpy as np

from mmflow.config.experiments import Candidate, ExperimentPlan, ModelPlan
from mmflow.core.code import snapshot
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json
from mmflow.core.hashing import digest, digest_path
from mmflow.data.shards import Dataset
from mmflow.evaluation.scores import ratio
from mmflow.evaluation.splits import Fold
from mmflow.training.fit import Fit, code_of_fit

MAX_FITS = 200_000  # of one model


class _Description(NamedTuple):
    """One candidate of a model."""

    key: str
    settings: dict[str, Any]
    files: tuple[str, ...]  # a hash of each file that the settings name


class Schedule:
    def __init__(self, plan: ExperimentPlan) -> None:
        self.plan, self.data = plan, Dataset.open(plan.shards)
        plan.check_features(self.data.features)
        # Fits run a copy of the user's code, so that editing it meanwhile changes no result.
        self._references = {m: snapshot(m.reference, plan.cache / "code") for m in plan.models}
        self._describe = functools.cache(self._describe_candidate)
        self._code = functools.cache(functools.partial(code_of_fit, plan.task_reference))
        self.search_scores = functools.cache(self._search_scores)
        self.splitter = plan.split(self.data)
        try:
            self.folds = {model: self._folds(model) for model in plan.models}
            # For each model: by outer fold, by candidate, by inner fold.
            self._trials = {model: self._plan_trials(model) for model in plan.models}
        except MmflowError as error:
            raise MmflowError(f"params.yaml: experiments.{plan.name}.split: {error}") from None

    def key(self, model: ModelPlan) -> str:
        """Stands for all of a model's fits, before the search has said which they are."""
        candidates = [self._describe(model, candidate).key for candidate in model.candidates]
        parts = {part for c in model.candidates for part in self.parts_of(model, c).values()}
        split = self.plan.settings.split.identity()
        return digest(model.label, candidates, model.seeds, split, *sorted(map(self.key, parts)))

    def settings(self, model: ModelPlan, candidate: Candidate) -> dict[str, Any]:
        """As its fits get them, with the revision of any pretrained weights."""
        return self._describe(model, candidate).settings

    def early(self, model: ModelPlan) -> list[Fit]:
        """The fits of a part, or of any model that others wait for."""
        used = (
            self.parts_of(other, c).values() for other in self.plan.models for c in other.candidates
        )
        is_early = model.kind.is_part or (model.kind.serves and any(model in own for own in used))
        return self.finals(model) if is_early else []

    def trials(self, model: ModelPlan) -> list[Fit]:
        return [fit for fold in self._trials[model] for candidate in fold for fit in candidate]

    def finals(self, model: ModelPlan) -> list[Fit]:
        """By seed, then by fold. None, until all of the model's trials are finished."""
        if not all(fit.finished for fit in self.trials(model)):
            return []
        pairs = list(zip(self.chosen(model), self.folds[model], strict=True))
        others = "model" if model.kind.serves else "predictions"
        return [
            self.fit(model, candidate, fold, seed, others if n or fold.number else "model")
            for n, seed in enumerate(model.seeds)
            for candidate, fold in pairs
        ]

    def chosen(self, model: ModelPlan) -> list[Candidate]:
        """For each outer fold, the candidate that its own trials favour; of equals, the first."""
        if not self._trials[model]:
            return model.candidates * len(self.splitter.folds)
        scores = self.search_scores(model)
        if np.isnan(scores).all(axis=1).any():
            raise MmflowError(
                f"params.yaml: experiments.{self.plan.name}: the validation examples give the "
                f"search of {model.label} nothing to score. Raise `split.validation`."
            )
        best = np.nanargmin(scores if self.plan.task.lower_is_better else -scores, axis=1)
        return [model.candidates[number] for number in best]

    def _search_scores(self, model: ModelPlan) -> np.ndarray:
        """(outer folds, candidates): the main metric, pooled over the inner folds."""

        def sums(fit: Fit) -> list[float]:
            return next(iter(read_json(fit.folder / "fit.json")["sums"].values()))

        trials = self._trials[model]
        return ratio(
            np.array([[list(map(sums, fits)) for fits in fold] for fold in trials]).sum(axis=2)
        )

    def fit(self, model: ModelPlan, candidate: Candidate, fold: Fold, seed: int, keep: Any) -> Fit:
        key, settings, files = self._describe(model, candidate)
        manifest = self.data.manifest
        about = {
            "task": self.plan.settings.task,
            "model": model.name,
            "features": manifest["features"],
            "fit": {"data": manifest["hash"], "fold": fold.number, "seed": seed},
        }
        # A search trial takes the part of its outer fold, which has seen no test example either.
        parts = {
            name: self.fit(part, part.candidates[0], self.folds[part][fold.number], seed, "model")
            for name, part in self.parts_of(model, candidate).items()
        }
        names = (part.folder.name for part in parts.values())
        folder = self.plan.cache / "fits" / digest(key, fold.key, seed, keep, *names)
        uses = {name: part.folder / "model" for name, part in parts.items()}
        return Fit(
            folder=folder,
            shards=self.plan.shards,
            task=self.plan.task_reference,
            model=self._references[model],
            settings=settings,
            about=about,
            fold=fold,
            seed=seed,
            keep=keep,
            uses=uses,
            code=self._code(self._references[model]),
            files=files,
        )

    def parts_of(self, model: ModelPlan, candidate: Candidate) -> dict[str, ModelPlan]:
        models = {other.label: other for other in self.plan.models}
        return {name: models[label] for name, label in model.kind.uses(candidate.config).items()}

    def _describe_candidate(self, model: ModelPlan, candidate: Candidate) -> _Description:
        manifest, config = self.data.manifest, candidate.config.pinned()
        data = [manifest.get(key) for key in ("hash", "features", "feature_code", "language")]
        code = self._code(self._references[model])
        key = digest(data, code, config.identity(), self.plan.redo_mark)
        files = tuple(map(digest_path, config.files()))
        return _Description(key, config.model_dump(mode="json"), files)

    def _folds(self, model: ModelPlan) -> list[Fold]:
        folds = self.splitter.folds
        return list(map(self.splitter.with_validation, folds)) if model.kind.stops_early else folds

    def _plan_trials(self, model: ModelPlan) -> list[list[list[Fit]]]:
        if len(model.candidates) == 1:
            return []
        inner = self.plan.settings.split.inner_folds or 1
        if (count := len(self.splitter.folds) * inner * len(model.candidates)) > MAX_FITS:
            raise MmflowError(
                f"the search of {model.label} takes {count:,} fits, and the limit is "
                f"{MAX_FITS:,}. Use fewer folds or settings."
            )
        return [
            [
                [
                    self.fit(model, candidate, inner, model.seeds[0], "scores")
                    for inner in self.splitter.inner_folds(fold)
                ]
                for candidate in model.candidates
            ]
            for fold in self.splitter.folds
        ]
