"""Pictures of a classifier: its confusions, its weights, and examples' neighbours."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mmflow.core.figures import new_figure, shorten
from mmflow.data.features import AUDIO_FRAMES, is_users_kind, modality_of, parse_features
from mmflow.data.features.text import hash_terms
from mmflow.data.pictures import as_picture, draw_example, drawn_input
from mmflow.data.shards import METADATA, Dataset, Rows, evenly_spaced
from mmflow.evaluation.splits import Fold
from mmflow.models.linear import LinearModel
from mmflow.models.vectors import dense_blocks, fact_of
from mmflow.tasks.classify.baseline import MostFrequent
from mmflow.tasks.classify.labels import target_column
from mmflow.training.model import Model, Prediction
from mmflow.training.presentation import Illustrator

_CONFUSED = 20  # classes shown, the commonest first
_TEMPLATES = 10
_SAMPLED = 1_000
_QUERIES, _NEIGHBOURS = 4, 5
_TEXTS_READ = 20_000  # to find the words behind hashed terms


class ClassifyFigures(Illustrator):
    """Confusions for any classifier, weights for `linear`, and neighbours for `knn`."""

    def figures(
        self, model: Model, data: Dataset, fold: Fold, rows: Rows, predictions: list[Prediction]
    ) -> Iterator[tuple[str, Figure]]:
        column = target_column(data)
        if isinstance(model, MostFrequent):
            return
        if column != "labels":
            truths, guesses = data.values(column, rows), [p[column] for p in predictions]
            pairs = zip(
                *(_flat(x) if column == "tags" else x for x in (truths, guesses)), strict=True
            )
            yield "confusion", _confusion(Counter(pairs))
        if isinstance(model, LinearModel) and column != "tags":
            yield from _templates(model, data, fold)
        if hasattr(model, "neighbours") and column != "tags":
            yield "neighbours", _neighbours(model, data, fold, column)


def _flat(sentences: list[list[str]]) -> Iterator[str]:
    return itertools.chain.from_iterable(sentences)


def _confusion(pairs: Counter[tuple[str, str]]) -> Figure:
    totals: Counter[str] = Counter()
    for (truth, guess), count in pairs.items():
        totals.update({guess: 0})
        totals[truth] += count
    classes = sorted(name for name, _ in totals.most_common(_CONFUSED))
    counts = np.array([[pairs[truth, guess] for guess in classes] for truth in classes])
    shares = counts / np.maximum([totals[name] for name in classes], 1)[:, None]
    side = 1.8 + 0.3 * len(classes)
    figure, (panel,) = new_figure(height=side, width=side + 0.6)
    panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        if count:
            panel.text(column, row, count, ha="center", va="center", fontsize=7, color=colour)
    names = [shorten(name, 16) for name in classes]
    panel.set_xticks(range(len(names)), names, rotation=45, ha="right")
    panel.set_yticks(range(len(names)), names)
    some = f", {len(classes)} of {len(totals)} classes" if len(classes) < len(totals) else ""
    panel.set(xlabel="predicted", ylabel="true", title=f"Test counts{some}")
    return figure


def _templates(model: Model, data: Dataset, fold: Fold) -> Iterator[tuple[str, Figure]]:
    """Each class's weights, in the shape of the input, times how much each input varies."""
    weights, classes, start = model.facts["weights"], model.facts["classes"], 0
    weights = np.vstack([-weights, weights]) if len(weights) < len(classes) else weights
    weights, classes = weights[:_TEMPLATES], [shorten(name, 18) for name in classes[:_TEMPLATES]]
    sample = fold.train[:: 1 + len(fold.train) // _SAMPLED]
    for name, block in dense_blocks(model.config, model.facts, data, sample).items():
        block_weights = weights[:, start : start + block.shape[1]] * block.std(axis=0)
        start += block.shape[1]
        settings, modality = data.features[name], modality_of(name, data.features[name])
        if settings.get("names"):
            yield (
                f"templates-{name}",
                _bars(f"Weights on {name}", settings["names"], block_weights, classes),
            )
            continue
        if settings["kind"] not in ("pixels", "frames", "values", *AUDIO_FRAMES):
            continue
        figure, panels = _grid(classes, f"Weights on {name}", 1.7)
        for panel, row in zip(panels, block_weights, strict=False):
            if settings["kind"] == "values":
                panel.plot(row, linewidth=0.8)
                panel.set_xlabel("step" if modality == "series" else "value")
            elif modality == "audio":
                bands = data.input(name).arrays("audio").item_shape
                frames, reach = row.reshape(-1, *bands).T, np.abs(row).max()
                panel.imshow(
                    frames, origin="lower", aspect="auto", cmap="RdBu_r", vmin=-reach, vmax=reach
                )
                across = "time" if model.config.audio == "flattened" else "mean, deviation"
                panel.set(xlabel=across, ylabel="band", xticks=[], yticks=[])
            else:
                picture = as_picture((row - row.min()) / (np.ptp(row) or 1), settings["size"])
                panel.imshow(picture)
                panel.axis("off")
        yield f"templates-{name}", figure
    for name in model.facts["modalities"]:
        if (vocabulary := model.facts.get(fact_of(name, "vocabulary"))) is None:
            continue
        block_weights, start = weights[:, start : start + len(vocabulary)], start + len(vocabulary)
        if not is_users_kind(data.features[name]["kind"]):
            terms = _terms_by_hash(data, name, fold)
            names = [terms.get(number) for number in vocabulary.tolist()]
            yield (
                f"templates-{name}",
                _bars(f"Terms of {name} with the most weight", names, block_weights, classes),
            )


def _terms_by_hash(data: Dataset, name: str, fold: Fold) -> dict[int, str]:
    """The words or categories behind the hashes of some training rows."""
    feature: Any = parse_features({name: data.features[name]}, "")[name]
    rows = fold.train[:: 1 + len(fold.train) // _TEXTS_READ]
    if feature.modality == "text":
        cells: Any = (text or "" for text in data.input(name).values("text", rows))
    else:
        columns = [
            METADATA + column_name for column_name in feature.names if column_name in data.metadata
        ]
        cells = zip(*(data.values(column, rows) for column in columns), strict=True)
    terms = sorted({term for cell in cells for term in feature.terms(cell)})
    return dict(zip(hash_terms(terms).tolist(), terms, strict=True))


def _bars(heading: str, names: list[Any], weights: np.ndarray, classes: list[str]) -> Figure:
    """Each class's largest weights. Those whose name is None are passed over."""
    figure, panels = _grid(classes, heading, 2)
    for panel, row in zip(panels, weights, strict=False):
        top = list(itertools.islice((n for n in np.argsort(-row) if names[n]), 8))[::-1]
        panel.barh(range(len(top)), row[top], tick_label=[shorten(names[n], 14) for n in top])
        panel.set_xlabel("weight")
    return figure


def _grid(titles: list[str], heading: str, height: float) -> tuple[Figure, list[Any]]:
    columns = min(len(titles), 5)
    figure, panels = new_figure(-(-len(titles) // columns), columns, height + 0.2)
    for panel, title in itertools.zip_longest(panels, titles):
        panel.set_title(title) if title else panel.axis("off")
    figure.suptitle(heading, fontsize=10)
    return figure, panels


def _neighbours(model: Any, data: Dataset, fold: Fold, column: str) -> Figure:
    queries = fold.test[evenly_spaced(len(fold.test), _QUERIES)]
    table = np.column_stack([queries, fold.train[model.neighbours(data, queries, _NEIGHBOURS)]])
    labels = [
        label if column == "label" else ", ".join(label)
        for label in data.values(column, table.ravel())
    ]
    features = data.manifest["features"]
    if drawn_input(data, ("pixels", "waveform", "series", *AUDIO_FRAMES)):
        figure, panels = new_figure(len(table), table.shape[1], height=1.35)
        for n, (panel, row) in enumerate(zip(panels, table.ravel(), strict=True)):
            draw_example(panel, data, row)
            title = shorten(labels[n], 14)
            panel.set(xticks=[], yticks=[], xlabel="", ylabel="")
            panel.set_title(title if n % table.shape[1] else f"test: {title}")
    else:
        figure, (panel,) = new_figure(height=0.19 * (table.size + len(table)) + 0.4)
        texts = data.values("text" if "text" in features else "id", table.ravel())
        lines = [
            ("    " if n % table.shape[1] else "\ntest ")
            + f"[{shorten(label, 14)}] {shorten(text or '', 95)}"
            for n, (label, text) in enumerate(zip(labels, texts, strict=True))
        ]
        panel.text(0, 1, "\n".join(lines).strip(), va="top", linespacing=1.45)
        panel.axis("off")
    figure.suptitle("Test examples and their nearest training examples", fontsize=10)
    return figure
