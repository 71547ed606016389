"""The scores of Dwibedi et al. (2019), and more. Each gives (clips, 2), as a ratio's two parts.

All compare clips of one action. A clip without events counts for nothing where they are needed.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mmflow.data.shards import evenly_spaced
from mmflow.tasks.alignment.clips import Clip
from mmflow.tasks.alignment.matching import costs, nearest, transfer
from mmflow.tasks.alignment.typical import Typical

RETRIEVED = (5, 10, 15)
_PARTNERS = 20  # clips that each is compared with, at most
_PROBE_STEPS = 6_000  # an SVM's time grows with their square


@dataclass(frozen=True)
class View:
    """A test clip, as it is or warped."""

    clip: Clip
    positions: np.ndarray
    embeddings: np.ndarray
    narrowed: np.ndarray  # in the space of the typical clips

    @cached_property
    def phases(self) -> np.ndarray:
        """The true phase of each step."""
        return self.clip.phases(self.positions)

    @cached_property
    def events(self) -> dict[str, float]:
        """Those strictly inside, as steps. Any alignment gets the two ends right."""
        steps, (first, last) = range(len(self.positions)), self.positions[[0, -1]]
        inside = {name: at for name, at in self.clip.events.items() if first < at < last}
        return {name: float(np.interp(at, self.positions, steps)) for name, at in inside.items()}


def partners(views: list[View], number: int) -> list[View]:
    """Return the clips that one of them is compared with."""
    return (views[number + 1 :] + views[:number])[:_PARTNERS]


def kendall_tau(views: list[View], queries: list[View] | None = None) -> np.ndarray:
    """Tau-b between a clip's steps and their nearest in another. With no order at all, it is 0.

    `queries` are the same clips in another order of steps, to be matched in their place.
    """
    from scipy.stats import kendalltau

    counts = np.zeros((len(views), 2))
    for number, view in enumerate(queries or views):
        for other in partners(views, number):
            matches = nearest(view.embeddings, other.embeddings)[0]
            tau = kendalltau(view.positions, matches).statistic if np.ptp(matches) else 0
            counts[number] += tau, 1
    return counts


def official_tau(views: list[View], stride: int) -> np.ndarray:
    """Tau as in the authors' code: of every so many steps, and with all other clips.

    A pair in which all steps have one match is left out, which hides a collapsed embedding.
    """
    from scipy.stats import kendalltau

    counts = np.zeros((len(views), 2))
    for (number, view), (_, other) in itertools.permutations(enumerate(views), 2):
        matches = nearest(view.embeddings[::stride], other.embeddings[::stride])[0]
        if np.ptp(matches):
            counts[number] += kendalltau(np.arange(len(matches)), matches).statistic, 1
    return counts


def phase_accuracy(views: list[View], labelled: list[Typical]) -> np.ndarray:
    """Of an RBF SVM that has learned the phases of `labelled`."""
    from sklearn.svm import SVC

    x = np.concatenate([clip.embeddings for clip in labelled])
    y = np.concatenate([clip.phases for clip in labelled])
    some = evenly_spaced(len(y), _PROBE_STEPS)
    svm = SVC().fit(x[some], y[some]) if len(set(y[some])) > 1 else None
    right = [(svm.predict(view.narrowed) if svm else y[0]) == view.phases for view in views]
    return np.array([(hits.sum(), len(hits)) for hits in right], float)


def phase_progression(views: list[View], labelled: list[Typical]) -> np.ndarray:
    """R² of a linear regression to (step - event) / length, averaged over the events."""
    clips = [{*clip.events} for clip in labelled] + [{*view.clip.events} for view in views]
    if not (names := sorted(set.intersection(*clips))):
        return np.zeros((len(views), 2))

    def progress(steps: np.ndarray, events: dict[str, float], length: int) -> np.ndarray:
        return (steps[:, None] - np.array([events[name] for name in names])) / length

    x = np.concatenate([clip.embeddings for clip in labelled], dtype=np.float64)
    y = np.concatenate([progress(np.arange(n := len(c.phases)), c.events, n) for c in labelled])
    slopes = np.linalg.lstsq(x - x.mean(axis=0), y - y.mean(axis=0), rcond=1e-4)[0]
    truth = np.concatenate([progress(v.positions, v.clip.events, len(v.clip)) for v in views])
    guess = (np.concatenate([v.narrowed for v in views]) - x.mean(axis=0)) @ slopes + y.mean(axis=0)
    starts = np.cumsum([0, *(len(view.positions) for view in views[:-1])])
    total, left = (np.add.reduceat((truth - m) ** 2, starts) for m in (truth.mean(axis=0), guess))
    return (np.stack([total - left, total], axis=1) / total.sum(axis=0).clip(min=1e-12)).sum(axis=2)


def precision_at(views: list[View]) -> dict[int, np.ndarray]:
    """The share of a step's K nearest steps in other clips that are in its phase."""
    counts = {k: np.zeros((len(views), 2)) for k in RETRIEVED}
    for number, view in enumerate(views if len(views) > 1 else []):
        others, steps = partners(views, number), evenly_spaced(len(view.positions), 1_000)
        apart = np.concatenate([costs(view.embeddings[steps], o.embeddings) for o in others], 1)
        closest = np.argsort(apart, axis=1, kind="stable")[:, : max(RETRIEVED)]
        same = (
            np.concatenate([other.phases for other in others])[closest] == view.phases[steps, None]
        )
        for k in RETRIEVED:
            counts[k][number] = same[:, :k].mean(), 1
    return counts


def event_error(views: list[View]) -> np.ndarray:
    """How many steps off an event lands, when DTW carries it over from another clip."""
    counts = np.zeros((len(views), 2))
    for number, view in enumerate(views):
        for other in partners(views, number):
            found = transfer(other.events, other.narrowed, view.narrowed)
            errors = [abs(found[name] - at) for name, at in view.events.items() if name in found]
            counts[number] += sum(errors), len(errors)
    return counts
