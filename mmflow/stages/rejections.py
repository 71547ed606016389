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
    """Says which split has lost more than the `allowed` share, if one has."""
    for split, rejected in accounts.rejected.items():
        if rejected > allowed * (present := accounts.listed[split] - accounts.skipped[split]):
            examples = f"{split} examples" if split else "examples"
            return (
                f"{rejected} of {present} {examples} were rejected, "
                f"more than the {allowed:.0%} that `max_rejected` allows"
            )
    return None


def check_faults(plan: DatasetPlan, folder: Path, faults: list[Fault], accounts: Accounts) -> None:
    """Raise if too little is left. The dataset's `folder` then holds only the list of faults."""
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
        fix += " For a partial download, set `missing: skip`." if reason == MISSING else ""
    raise MmflowError(
        f"{plan.name}: {verdict}. The commonest cause ({count}): {file} {reason}. {fix} "
        f"All are listed in {folder / 'rejected.jsonl'}."
    )
