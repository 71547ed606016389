"""The fits that an experiment stands for: dependencies, search trials, final fits and refits."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mmflow.config.experiments import Candidate, ExperimentPlan, ModelPlan
from mmflow.core.code import digest_code, digest_sources, kinds_in, snapshot, user_file, with_kinds
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json, write_json
from mmflow.core.hashing import digest, digest_path
from mmflow.data.shards import Dataset
from mmflow.evaluation.scores import ratio
from mmflow.evaluation.splits import Fold
from mmflow.experiment.row_hashes import RowHashes
from mmflow.experiment.splitting import split_dataset
from mmflow.training.fit import Fit, Role, code_of_fit, code_of_scores, main_sums
from mmflow.training.model import Batched, dependency_labels
from mmflow.training.task import Task
from mmflow.training.train_settings import TrainSettings

MAX_FITS = 200_000  # of one model


class _Description(NamedTuple):
    """What all fits of one candidate have in common."""

    key: str
    settings: dict[str, Any]
    code: str
    files: tuple[str, ...]  # a hash of each file that the settings name
    shorter_key: str | None  # the `key` of the settings that `train.continue_from` stands for


class _FoldKeys(NamedTuple):
    """Hashes of a fold's examples."""

    training: str  # with those of the validation
    test: str


class Schedule:
    """An experiment's folds and fits.

    A fit's name has two halves. The first stands for its training and validation examples, its
    settings and seed, the code that trains it, and its dependencies. The second is for its test.

    Attributes:
        plan: The experiment's settings.
        data: Its dataset.
        splitter: Has the outer folds.
        folds: Each model's, which have validation rows if it stops early.
        metric_name, metric: The main metric.
        scorer: A hash of the code behind that.
        states: The folder in which its fits cache the work of frozen layers.
    """

    def __init__(self, plan: ExperimentPlan) -> None:
        self.plan, self.data = plan, Dataset.open(plan.shards)
        plan.check_features(self.data.features)
        self.splitter = split_dataset(plan, self.data)
        self.metric_name, self.metric = plan.task.main_metric(self.data)
        # Fits run a copy of the user's code, so that editing it meanwhile changes no result.
        named = [plan.task_reference, *plan.users_metrics]
        named += [reference for model in plan.models for reference in model.references()]
        self.snapshots = {name: snapshot(name, plan.cache / "code") for name in named}
        self._task = self.snapshots[plan.task_reference]
        self._metric = self.snapshots.get(plan.task.metric or "", plan.task.metric)
        self.scorer = code_of_scores(self._task, self._metric)
        self.states = plan.cache / "states" / digest(self.data.manifest["hash"], plan.redo_mark)

        self._row_hashes = RowHashes(self.data, plan.shards, plan.cache / "rows")
        self._data_key, self._stored_key = self._digest_features(), self._digest_stored()
        self._test_code = digest_code(self._task) if self._has_own_test() else None
        self._task_options = plan.task.options.model_dump(mode="json", exclude_defaults=True)
        if self._task_options:
            self._test_code = digest(digest_code(self._task), plan.task.options.identity())
        self._code = functools.cache(code_of_fit)
        self._describe = functools.cache(self._describe_candidate)
        self._fold_keys = functools.cache(self._digest_fold)
        self.search_scores = functools.cache(self._search_scores)
        self._dependencies = {other for model in plan.models for other in self.needed_by(model)}
        try:
            self.folds = {model: self._folds(model) for model in plan.models}
            # For each model: by outer fold, by candidate, by inner fold.
            self._trials: dict[ModelPlan, list[list[list[Fit]]]] = {}
            for model in sorted(plan.models, key=self.is_dependency, reverse=True):
                self._trials[model] = self._plan_trials(model)
        except MmflowError as error:
            raise MmflowError(f"params.yaml: experiments.{plan.name}.split: {error}") from None

    @property
    def is_cross_validated(self) -> bool:
        """Whether there are several folds, and so each label stores a refit."""
        return len(self.splitter.folds) > 1

    def is_dependency(self, model: ModelPlan) -> bool:
        """Whether another model depends on this one."""
        return model in self._dependencies

    def early(self, model: ModelPlan) -> list[Fit]:
        """The final fits of a model that others depend on, and none for any other."""
        return self.finals(model) if self.is_dependency(model) else []

    def trials(self, model: ModelPlan) -> list[Fit]:
        """The fits of a model's search, if it has one."""
        return [fit for fold in self._trials[model] for candidate in fold for fit in candidate]

    def finals(self, model: ModelPlan) -> list[Fit]:
        """By seed, then by fold. There are none until its search, or its dependencies', has run."""
        searches = map(self.trials, [model, *self.needed_by(model)])
        if not all(fit.finished for trials in searches for fit in trials):
            return []
        chosen = self.chosen(model)
        return [
            self._final(model, chosen[fold.number], fold.number, seed)
            for seed in model.seeds
            for fold in self.folds[model]
        ]

    def refits(self, model: ModelPlan) -> list[Fit]:
        """After cross-validation, one fit on all the data. There is none until that has run."""
        finals = self.finals(model) if self.is_cross_validated else []
        if not (finals and all(fit.finished for fit in finals)):
            return []
        if not all(map(self.refits, self.needed_by(model))):
            return []
        candidate = model.candidates[0]
        if self._trials[model]:
            candidate = self._best(model, np.nanmean(self.search_scores(model), axis=0))
        earlier = [fit for fit in finals if fit.seed == model.seeds[0] and model.kind.stops_early]
        return [self.fit(model, candidate, self.splitter.whole, model.seeds[0], "refit", earlier)]

    def is_finished(self, model: ModelPlan) -> bool:
        """Whether all of a model's fits are in the cache."""
        fits = self.refits(model) if self.is_cross_validated else self.finals(model)
        return bool(fits) and all(fit.finished for fit in fits)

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
        return [self._best(model, of_fold) for of_fold in scores]

    def _best(self, model: ModelPlan, scores: np.ndarray) -> Candidate:
        return model.candidates[np.nanargmin(scores if self.metric.lower_is_better else -scores)]

    def settings(self, model: ModelPlan, candidate: Candidate) -> dict[str, Any]:
        """As its fits get them, with the revision of any pretrained weights."""
        return self._describe(model, candidate).settings

    def dependencies_of(self, model: ModelPlan, candidate: Candidate) -> dict[str, ModelPlan]:
        """The models that a candidate depends on, by the key that names each."""
        models = {other.label: other for other in self.plan.models}
        labels = dependency_labels(model.kind, candidate.config)
        return {key: models[label] for key, label in labels.items()}

    def needed_by(self, model: ModelPlan) -> list[ModelPlan]:
        """The models that any of a model's candidates depends on."""
        each = (self.dependencies_of(model, candidate).values() for candidate in model.candidates)
        return list(dict.fromkeys(other for others in each for other in others))

    def training_inputs(self, model: ModelPlan) -> dict[str, Any]:
        """What a model's training depends on, as a few hashes that two runs can compare."""
        descriptions = [self._describe(model, candidate) for candidate in model.candidates]
        folds = self.folds[model]
        return {
            "settings": digest(
                [candidate.config.pinned().identity() for candidate in model.candidates]
            ),
            "code": digest(sorted({description.code for description in descriptions})),
            "features": self._data_key,
            "examples": digest([self._fold_keys(fold).training for fold in folds]),
            "inner_folds": self.plan.settings.split.inner_folds if self._trials[model] else None,
            "metric": self.metric_name
            if self._trials[model]
            else self._epoch_metric(model, folds[0]),
            "seeds": model.seeds,
            "dependencies": digest(list(map(self.training_inputs, self.needed_by(model)))),
            "redo": self.plan.redo_mark,
        }

    def key(self, model: ModelPlan) -> str:
        """Stands for all of a model's fits and scores, before its search has run."""
        tests = [self._fold_keys(fold).test for fold in self.folds[model]]
        scorers = self.scorer, digest_code(*self.plan.users_metrics), self._test_code
        return digest(model.label, self.training_inputs(model), tests, scorers)

    def fit(
        self,
        model: ModelPlan,
        candidate: Candidate,
        fold: Fold,
        seed: int,
        role: Role,
        earlier: Sequence[Fit] = (),
    ) -> Fit:
        """One fit of a candidate on any fold. A refit takes its choices from the `earlier` fits."""
        description, fold_keys = self._describe(model, candidate), self._fold_keys(fold)
        # A search trial takes the dependency of its outer fold, which has seen no test example.
        dependencies = {
            key: self._dependency(other, fold.number, seed, role)
            for key, other in self.dependencies_of(model, candidate).items()
        }
        circumstances = (
            fold_keys.training,
            seed,
            self._epoch_metric(model, fold),
            [other.training_key for other in (*dependencies.values(), *earlier)],
        )
        training_key = digest(description.key, *circumstances)
        saves_model = self._saves_model(model, role)
        stored = self._stored_key if role in ("first", "refit") else None
        test_key = digest(fold_keys.test, self._test_code, role, saves_model, fold.number, stored)
        manifest = self.data.manifest
        return Fit(
            folder=self.plan.cache / "fits" / f"{training_key}-{test_key[:16]}",
            shards=self.plan.shards,
            task=self._task,
            metric=self._metric,
            model=self.snapshots[model.reference],
            settings=description.settings,
            about={
                "task": self.plan.settings.task,
                "model": model.name,
                "features": manifest["features"],
                "fit": {"data": manifest["hash"], "fold": fold.number, "seed": seed},
            },
            fold=fold,
            seed=seed,
            role=role,
            saves_model=saves_model,
            is_stored=role == ("refit" if self.is_cross_validated else "first"),
            dependencies={key: other.folder / "model" for key, other in dependencies.items()},
            code=description.code,
            scorer=self.scorer,
            files=description.files,
            states=self.states,
            earlier=[read_json(other.folder / "fit.json") for other in earlier],
            continues=description.shorter_key and digest(description.shorter_key, *circumstances),
            task_options=self._task_options,
        )

    def _dependency(self, model: ModelPlan, fold: int, seed: int, role: Role) -> Fit:
        if role == "refit":
            return self.refits(model)[0]
        # Only `train --debug` comes here before a search has run, and takes its first settings.
        is_searched = all(fit.finished for fit in self.trials(model))
        candidate = self.chosen(model)[fold] if is_searched else model.candidates[0]
        return self._final(model, candidate, fold, seed)

    def _final(self, model: ModelPlan, candidate: Candidate, fold: int, seed: int) -> Fit:
        seed = seed if seed in model.seeds else model.seeds[0]
        role: Role = "first" if (fold, seed) == (0, model.seeds[0]) else "other"
        return self.fit(model, candidate, self.folds[model][fold], seed, role)

    def _saves_model(self, model: ModelPlan, role: Role) -> bool:
        """A model is saved wherever a change to the test alone could call for it again."""
        if role in ("first", "refit") or model in self._dependencies:
            return True
        if model.kind.instant or issubclass(model.kind, Batched):
            return False  # they can have thousands of fits, and only one seed
        return role == "other" or self._has_own_test()

    def _has_own_test(self) -> bool:
        return type(self.plan.task).test is not Task.test

    def _epoch_metric(self, model: ModelPlan, fold: Fold) -> str | None:
        return self.metric_name if model.kind.stops_early and len(fold.validation) else None

    def _search_scores(self, model: ModelPlan) -> np.ndarray:
        """(outer folds, candidates): the main metric, pooled over the inner folds."""
        sums = [
            [[self._trial_sums(model, fit) for fit in fits] for fits in fold]
            for fold in self._trials[model]
        ]
        return ratio(np.array(sums).sum(axis=2))

    def _trial_sums(self, model: ModelPlan, fit: Fit) -> list[float]:
        summary = read_json(file := fit.folder / "fit.json")
        if summary["scorer"] != self.scorer:
            sums = main_sums(
                self.plan.task, model.kind, self.data, fit.fold.test, fit.predictions()
            )
            write_json(file, summary := summary | {"sums": sums, "scorer": self.scorer})
        return summary["sums"]

    def _digest_features(self) -> str:
        """All that a fit can know of the dataset, apart from its rows."""
        data = self.data
        incomplete = [name for name in data.features if data.lacks(name).any()]
        about = [data.manifest.get(key) for key in ("features", "language", "targets")]
        return digest(about, incomplete, self.plan.settings.task, self.plan.task.target(data))

    def _digest_stored(self) -> str:
        """What else a label's folder holds: a user's features and task, and unlabelled rows."""
        features = self.data.manifest.get("feature_code", {})
        return digest(
            {name: digest_sources(sources) for name, sources in features.items()},
            digest_code(self._task) if user_file(self._task) else None,
            self._row_hashes.digest(self.plan.task.unlabelled(self.data)),
        )

    def _digest_fold(self, fold: Fold) -> _FoldKeys:
        train, validation, test = map(
            self._row_hashes.digest, (fold.train, fold.validation, fold.test)
        )
        return _FoldKeys(train + validation, test)

    def _describe_candidate(self, model: ModelPlan, candidate: Candidate) -> _Description:
        config = candidate.config.pinned()
        encoders = tuple(self.snapshots[reference] for reference in config.references())
        code = self._code(self.snapshots[model.reference], encoders)
        settings = config.model_dump(mode="json")
        settings = with_kinds(settings, {kind: self.snapshots[kind] for kind in kinds_in(settings)})
        key = digest(self._data_key, code, config.identity(), self.plan.redo_mark)
        shorter_key, train = None, getattr(config, "train", None)
        if isinstance(train, TrainSettings) and train.continue_from:
            shorter = config.model_copy(update={"train": train.before_continuing()})
            shorter_key = digest(self._data_key, code, shorter.identity(), self.plan.redo_mark)
        files = tuple(map(digest_path, config.files()))
        return _Description(key, settings, code, files, shorter_key)

    def _folds(self, model: ModelPlan) -> list[Fold]:
        folds = self.splitter.folds
        return list(map(self.splitter.with_validation, folds)) if model.kind.stops_early else folds

    def _plan_trials(self, model: ModelPlan) -> list[list[list[Fit]]]:
        if len(model.candidates) == 1:
            return []
        inner_folds = self.plan.settings.split.inner_folds or 1
        if (count := len(self.splitter.folds) * inner_folds * len(model.candidates)) > MAX_FITS:
            raise MmflowError(
                f"the search of {model.label} takes {count:,} fits, and the limit is "
                f"{MAX_FITS:,}. Use fewer folds or settings."
            )

        def trials(fold: Fold, candidate: Candidate) -> list[Fit]:
            folds = self.splitter.inner_folds(fold)
            return [self.fit(model, candidate, inner, model.seeds[0], "trial") for inner in folds]

        return [
            [trials(fold, candidate) for candidate in model.candidates]
            for fold in self.splitter.folds
        ]
