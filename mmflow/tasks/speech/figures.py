"""Pictures of what speech models heard, and of where they went wrong."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from mmflow.core.figures import new_figure, shorten
from mmflow.data.pictures import draw_example
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.evaluation.splits import Fold
from mmflow.evaluation.units import codes
from mmflow.tasks.speech.phones import given_boundaries
from mmflow.tasks.speech.task import lacks_spaces
from mmflow.tasks.speech.text import SPACE, comparable
from mmflow.training.model import Prediction
from mmflow.training.presentation import Illustrator, Marked

_WORST, _SPEAKERS, _SECONDS = 8, 30, 3.5


class PhoneFigures(Illustrator):
    """Compares the models' outputs on one utterance."""

    def figures(
        self, model: Any, data: Dataset, fold: Fold, rows: Rows, predictions: list[Prediction]
    ) -> Iterator[tuple[str, Any]]:
        return iter(())

    def compare(
        self, models: Mapping[str, Callable[[], Any]], data: Dataset, fold: Fold
    ) -> Iterator[tuple[str, Any]]:
        """CTC's peaks and a framewise model's plateaus, on one utterance."""
        row, outputs = _typical(data, fold.test), {}
        for label, load in models.items():
            if not hasattr(model := load(), "emissions_of") or model.config.reuse:
                continue
            has_input = model.collator.accepts(data, np.array([row]))[0]
            if has_input and (period := model.period(data.features)):
                outputs[label] = np.exp(model.emissions_of(data, row)), period, model.units
        if not outputs:
            return
        figure, panels = new_figure(rows=1 + len(outputs), height=1.45)
        has_sound = "seconds" in data.table.column_names
        draw_example(panels[0], data.input("audio") if has_sound else data, row)
        boundaries, said = given_boundaries(data, row), data.values("text", np.array([row]))[0]
        panels[0].set_title(
            shorten(f"{'lines are true boundaries; ' * bool(boundaries)}said: {said}"), loc="left"
        )
        for start, name in boundaries if has_sound else ():
            panels[0].text(
                start,
                0.85,
                f" {name}",
                color="0.2" if data.features["audio"]["kind"] == "waveform" else "white",
                clip_on=True,
                size=7,
                transform=panels[0].get_xaxis_transform(),
            )
        for panel, (label, output) in zip(panels[1:], outputs.items(), strict=True):
            _draw_outputs(panel, *output)
            panel.set(ylabel="probability", ylim=(0, 1.25), yticks=[0, 1])
            panel.set_title(label, loc="left")
        seconds = max(len(probabilities) * period for probabilities, period, _ in outputs.values())
        for panel in panels if has_sound else panels[1:]:
            panel.vlines(
                [t for t, _ in boundaries],
                0,
                1,
                "0.7",
                lw=0.5,
                transform=panel.get_xaxis_transform(),
            )
            panel.set(xlim=(0, min(seconds, _SECONDS)), xlabel="")
        panels[-1].set(xlabel="seconds; dotted is the blank, or silence")
        yield "outputs", figure


class SpeechFigures(PhoneFigures):
    """Adds the worst utterances, each speaker's error rate, and any attention."""

    def figures(
        self, model: Any, data: Dataset, fold: Fold, rows: Rows, predictions: list[Prediction]
    ) -> Iterator[tuple[str, Any]]:
        if model.instant:
            return
        by_letter = lacks_spaces(data)
        pairs = data.values("text", rows), (prediction["text"] for prediction in predictions)
        texts = ([comparable(text, data.language) for text in side] for side in pairs)
        said, heard = (
            [list(text.replace(SPACE, "")) if by_letter else text.split() for text in side]
            for side in texts
        )
        errors = np.array(list(map(Levenshtein.distance, said, heard)))
        worst = [at for at in np.argsort(-errors, kind="stable")[:_WORST] if errors[at]]
        names = data.values("id", rows[worst])
        lines = [
            (name, _marked(said[at], heard[at])) for name, at in zip(names, worst, strict=True)
        ]
        if lines:
            yield "worst_utterances", Marked(lines)
        if (speakers := codes(data.table["group"])[rows]).min() >= 0:
            _, first, speaker_numbers = np.unique(speakers, return_index=True, return_inverse=True)
            rates = np.bincount(speaker_numbers, errors) / np.bincount(
                speaker_numbers, list(map(len, said))
            ).clip(min=1)
            shown = np.argsort(-rates, kind="stable")[:_SPEAKERS]
            figure, (panel,) = new_figure(height=2)
            names = [shorten(name, 14) for name in data.values("group", rows[first[shown]])]
            bars = panel.bar(range(len(shown)), 100 * rates[shown], tick_label=names)
            panel.bar_label(bars, fmt="%.0f" if len(shown) > 15 else "%.1f")
            panel.tick_params(axis="x", rotation=45 * (len(shown) > 10))
            panel.set(
                xlabel="test speaker, worst first",
                ylabel=f"{'CER' if by_letter else 'WER'}, %",
                ylim=(0, max(1, 115 * rates.max())),
            )
            yield "speakers", figure
        has_attention = hasattr(model, "attention_map") and model.config.attention
        if has_attention and "seconds" in data.table.column_names:
            row = _typical(data, fold.test)
            units, weights = model.attention_map(model.inputs(data, np.array([row])))
            figure, (panel,) = new_figure(height=2.8)
            extent = (0, data.table["seconds"][row].as_py(), len(weights) - 0.5, -0.5)
            panel.imshow(weights, aspect="auto", cmap="Blues", extent=extent, interpolation="none")
            names, ticks = (
                [*(model.units.symbols[u - 1] for u in units), "end"],
                evenly_spaced(len(weights), 20),
            )
            panel.set_yticks(ticks, [names[tick] for tick in ticks])
            panel.set(title="attention", xlabel="seconds", ylabel="output")
            yield "attention", figure


def _typical(data: Dataset, rows: Rows) -> int:
    if "seconds" not in data.table.column_names:
        return rows[0]
    return rows[np.abs(np.array(data.values("seconds", rows)) - _SECONDS).argmin()]


def _draw_outputs(panel: Any, probabilities: np.ndarray, period: float, units: Any) -> None:
    times, best = (np.arange(len(probabilities)) + 0.5) * period, probabilities.argmax(axis=1)
    panel.plot(times, probabilities[:, 0], ":", color="0.5", linewidth=0.8)
    for unit in set(best[times < _SECONDS]) - {0, units.number_of(SPACE)}:
        (line,) = panel.plot(times, probabilities[:, unit], linewidth=1)
        frames = np.flatnonzero(best == unit)
        for run in np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1):
            style = {"color": line.get_color(), "ha": "center", "size": 7, "clip_on": True}
            panel.text(times[run].mean(), 1.05, units.symbols[unit - 1], **style)


def _marked(said: list[str], heard: list[str]) -> list[tuple[str, str, str]]:
    """Runs of what was right, what was missed, and what was heard in its place."""
    runs = []
    for kind, first, stop, start, end in Levenshtein.opcodes(said, heard).as_list():
        true, found = " ".join(said[first:stop]), " ".join(heard[start:end])
        runs.append((true, "", "") if kind == "equal" else ("", true, found))
    return runs
