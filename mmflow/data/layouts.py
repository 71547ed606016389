"""How a corpus's examples become a dataset's tables."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from mmflow.data.example_table import ExampleTable, Fault


@dataclass
class Accounts:
    """Counts of the rows that a corpus lists, and of those among them that are not used.

    Each counter is keyed by the corpus's own split, or by None for rows that have no split.
    """

    listed: Counter[str | None]
    rejected: Counter[str | None]
    skipped: Counter[str | None]

    @classmethod
    def of(cls, examples: ExampleTable) -> "Accounts":
        """Count a table's rows and faults by split."""
        faults = examples.faults
        rejected = Counter(fault["split"] for fault in faults if "skipped" not in fault)
        skipped = Counter(fault["split"] for fault in faults if "skipped" in fault)
        counts = examples.table["split"].value_counts().to_pylist()
        used = Counter({entry["values"]: entry["counts"] for entry in counts})
        return cls(used + rejected + skipped, rejected, skipped)

    def for_manifest(self) -> dict[str, Any]:
        """Return the totals for manifest.json, with the number of unused rows in each split."""
        unused = self.rejected + self.skipped
        return {
            "listed": self.listed.total(),
            "examples": self.listed.total() - unused.total(),
            "rejected": self.rejected.total(),
            "skipped": self.skipped.total(),
            "unused": {split: unused[split] for split in sorted(filter(None, unused))},
        }


@dataclass
class Written:
    """The result of `Layout.write`: the extra shards, and the dataset's final counts and faults."""

    shards: list[dict[str, Any]]  # an entry of the manifest for each
    accounts: Accounts
    faults: list[Fault]
    manifest: dict[str, Any]  # further keys, such as `side_keys`
    summary: str  # as in "12 examples"


class Layout:
    """Arranges examples into a dataset's tables. By default, each example is one row.

    A subclass can instead make the examples a side table, and write rows that refer to them. Many
    rows can then share one example's features.
    """

    examples_table: ClassVar[str] = ""  # the side table that the examples make, if they do
    may_lack_media: ClassVar[bool] = False

    def files(self) -> list[Path]:
        """Return the corpus files that `write` reads."""
        return []

    def describe(self, examples: ExampleTable) -> str:
        """Summarize the corpus for `mmflow check`. It may raise for an easily found mistake."""
        listed = len(examples) + len(examples.faults)
        if listed > len(examples):
            return f"{listed} examples listed, {len(examples)} to be used"
        return f"{listed} examples listed"

    def write(self, folder: Path, examples: ExampleTable, skips_missing: bool) -> Written:
        """Write any other tables into the dataset's folder.

        Args:
            folder: The dataset's folder, which already holds the shards of the examples.
            examples: The examples in those shards, with the faults of the others.
            skips_missing: Whether a record without its media is skipped instead of rejected.
        """
        return Written([], Accounts.of(examples), examples.faults, {}, f"{len(examples)} examples")
