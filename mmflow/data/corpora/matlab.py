"""MATLAB's files."""

import io
from pathlib import Path
from typing import Any

from mmflow.core.errors import MmflowError


def read_mat(file: Path, *names: str) -> dict[str, Any]:
    import scipy.io

    try:
        found = scipy.io.loadmat(io.BytesIO(file.read_bytes()), simplify_cells=True)
        return {name: found[name] for name in names}
    except Exception as error:
        raise MmflowError(
            f"{file} is no MATLAB file with {' and '.join(names)} ({error!r}). Download it again."
        ) from None
