"""How a corpus's examples become a dataset's tables."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from mmflow.data.example_table import ExampleTable, Fault


@dataclass
class Accounts:
    """A dataset's rows by the corpus's split, which is None where it gives none."""

    listed: Counter[str | None]
    rejected: Counter[str | None]
    skipped: Counter[str | None]

    @classmethod
    def of(cls, examples: ExampleTable) -> "Accounts":
        faults = examples.faults
        rejected = Counter(fault["split"] for fault in faults if "skipped" not in fault)
        skipped = Counter(fault["split"] for fault in faults if "skipped" in fault)
        counts = examples.table["split"].value_counts().to_pylist()
        used = Counter({own["values"]: own["counts"] for own in counts})
        return cls(used + rejected + skipped, rejected, skipped)

    def for_manifest(self) -> dict[str, Any]:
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
    """What a layout has added to the examples' own shards."""

    shards: list[dict[str, Any]]  # an entry of the manifest for each
    accounts: Accounts
    faults: list[Fault]
    manifest: dict[str, Any]  # further keys, such as `side_keys`
    summary: str  # as in "12 examples"


class Layout:
    """The usual one, in which each example is a row of the dataset.

    In another, the examples are a side table, and the rows are records that refer to them. Many
    rows can then share one example's features.
    """

    examples_table: ClassVar[str] = ""  # the side table that the examples make, if they do
    may_lack_media: ClassVar[bool] = False

    def files(self) -> list[Path]:
        """The files that `write` reads."""
        return []

    def describe(self, examples: ExampleTable) -> str:
        """For `mmflow check`. It may raise for a mistake that is quick to find."""
        listed = len(examples) + len(examples.faults)
        return f"{listed} examples listed" + f", {len(examples)} to be used" * (
            listed > len(examples)
        )

    def write(self, folder: Path, examples: ExampleTable, skips_missing: bool) -> Written:
        """Write any other tables into the dataset's folder.

        Args:
            folder: Already holds the shards of the examples.
            examples: Those that are in these shards, and the faults of the others.
            skips_missing: Whether a record without its media is skipped, and not rejected.
        """
        return Written([], Accounts.of(examples), examples.faults, {}, f"{len(examples)} examples")
