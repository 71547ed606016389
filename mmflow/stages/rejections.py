"""Counting the examples that cannot be used, and refusing a split that loses too many."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mmflow.config.datasets import DatasetPlan
from mmflow.core.errors import MmflowError
from mmflow.core.files import replacing, write_jsonl
from mmflow.data.listing import MISSING

Fault = dict[str, Any]  # a line of rejected.jsonl


@dataclass
class Tally:
    """Examples by the corpus's split, which is None where it gives none."""

    listed: Counter[str | None]
    rejected: Counter[str | None]
    skipped: Counter[str | None]  # as absent from a partial download

    @classmethod
    def of(cls, listed: Counter[str | None], faults: list[Fault]) -> Self:
        rejected = Counter(fault["split"] for fault in faults if "skipped" not in fault)
        skipped = Counter(fault["split"] for fault in faults if "skipped" in fault)
        return cls(listed, rejected, skipped)

    def for_manifest(self) -> dict[str, Any]:
        unused = self.rejected + self.skipped
        return {
            "rejected": self.rejected.total(),
            "skipped": self.skipped.total(),
            "unused": {split: unused[split] for split in sorted(filter(None, unused))},
        }

    def excess(self, allowed: float) -> str | None:
        """Says which split has lost more than the `allowed` share, if one has."""
        for split, rejected in self.rejected.items():
            if rejected > allowed * (present := self.listed[split] - self.skipped[split]):
                examples = f"{split} examples" if split else "examples"
                return (
                    f"{rejected} of {present} {examples} were rejected, "
                    f"more than the {allowed:.0%} that `max_rejected` allows"
                )
        return None


def check_faults(
    plan: DatasetPlan, folder: Path, faults: list[Fault], tally: Tally, may_be_empty: bool = False
) -> None:
    """Raise if too little is left. The dataset's `folder` then holds only the list of faults."""
    listed, lost = tally.listed.total(), tally.rejected.total() + tally.skipped.total()
    is_empty = 0 < listed == lost and not may_be_empty
    if not (is_empty or (verdict := tally.excess(plan.settings.max_rejected))):
        return
    # Shards of an earlier build must not pass for this one's.
    with replacing(folder) as scratch:
        write_jsonl(scratch / "rejected.jsonl", faults)
    rejected = [fault for fault in faults if "skipped" not in fault]
    reason, count = Counter(fault["reason"] for fault in rejected or faults).most_common(1)[0]
    file = next(fault["file"] or fault["id"] for fault in faults if fault["reason"] == reason)
    if is_empty:
        verdict, fix = f"none of the {listed} examples can be used", "Check `path` and the files."
    else:
        fix = "Mend the files, or raise `max_rejected`."
        fix += " For a partial download, set `missing: skip`." if reason == MISSING else ""
    raise MmflowError(
        f"{plan.name}: {verdict}. The commonest cause ({count}): {file} {reason}. {fix} "
        f"All are listed in {folder / 'rejected.jsonl'}."
    )
