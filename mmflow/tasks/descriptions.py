"""What tasks have to say about a dataset in `mmflow check` and `mmflow inspect`."""

from collections import Counter
from collections.abc import Iterator

from mmflow.data.shards import Dataset, evenly_spaced

_TRANSCRIPTS_READ = 20_000


def altered_targets(data: Dataset) -> Iterator[tuple[str, Counter[str]]]:
    """Yield a heading for each way in which training alters targets, with what it affects."""
    if "audio" in data.features and "text" not in data.features and data.has("text").any():
        from mmflow.tasks.speech.text import alterations

        rows = evenly_spaced(len(data), _TRANSCRIPTS_READ)
        texts = filter(None, data.values("text", rows))
        among = f", among {len(rows):,} of them" if len(rows) < len(data) else ""
        for change, counts in alterations(texts, data.language).items():
            yield f"In transcripts{among}, {change}", counts
