"""Finding files that no longer hold what was written to them."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mmflow.core.files import read_json, write_json
from mmflow.core.hashing import digest, digest_file, is_settled, stamp_of
from mmflow.core.machine import core_count


def damaged_files(folder: Path, hashes: Mapping[str, str], memos: Path) -> list[Path]:
    """Return the files that are absent or have changed.

    Args:
        folder: Holds the files.
        hashes: The hash that each should have, by its path within `folder`.
        memos: A folder for notes on which files were found whole, so that a file is read again
            only when its size or timestamps change.
    """
    memo = memos / f"{digest(str(folder))}.json"
    known = read_json(memo) if memo.exists() else {}
    damaged, intact, unread = [], {}, {}
    for name, expected in hashes.items():
        try:
            status = (folder / name).stat()
        except FileNotFoundError:
            damaged.append(folder / name)
            continue
        note = f"{stamp_of(status)}:{expected}"
        if known.get(name) == note:
            intact[name] = note
        else:
            unread[name] = note if is_settled(status) else None
    with ThreadPoolExecutor(core_count()) as pool:
        actual_hashes = pool.map(digest_file, [folder / name for name in unread])
        for (name, new_note), actual in zip(unread.items(), actual_hashes, strict=True):
            if actual != hashes[name]:
                damaged.append(folder / name)
            elif new_note:
                intact[name] = new_note
    if intact != known:
        write_json(memo, intact)
    return damaged
