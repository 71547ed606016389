"""Refusing a dataset in which a split has lost too many examples."""

from collections import Counter
from pathlib import Path

from mmflow.config.datasets import DatasetPlan
from mmflow.core.errors import MmflowError
from mmflow.core.files import replacing, write_jsonl
from mmflow.data.example_table import Fault
from mmflow.data.file_hashes import MISSING
from mmflow.data.layouts import Accounts


def _excess(accounts: Accounts, allowed: float) -> str | None:
    """Describe the first split that lost more than the `allowed` fraction, or return None."""
    for split, rejected in accounts.rejected.items():
        present = accounts.listed[split] - accounts.skipped[split]
        if rejected > allowed * present:
            examples = f"{split} examples" if split else "examples"
            return (
                f"{rejected} of {present} {examples} were rejected, "
                f"more than the {allowed:.0%} that `max_rejected` allows"
            )
    return None


def check_faults(plan: DatasetPlan, folder: Path, faults: list[Fault], accounts: Accounts) -> None:
    """Raise `MmflowError` if no example is usable, or a split exceeds `max_rejected`.

    Before it raises, it replaces the dataset's `folder` with one that holds only rejected.jsonl.

    Args:
        plan: The dataset.
        folder: The dataset's folder of shards.
        faults: A record of each example that was rejected or skipped.
        accounts: The numbers of examples listed, rejected and skipped in each split.
    """
    listed, lost = accounts.listed.total(), accounts.rejected.total() + accounts.skipped.total()
    is_empty = 0 < listed == lost
    if not (is_empty or (verdict := _excess(accounts, plan.settings.max_rejected))):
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
        if reason == MISSING:
            fix += " For a partial download, set `missing: skip`."
    raise MmflowError(
        f"{plan.name}: {verdict}. The commonest cause ({count}): {file} {reason}. {fix} "
        f"All are listed in {folder / 'rejected.jsonl'}."
    )
