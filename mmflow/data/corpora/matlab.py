"""MATLAB's files."""

import io
from pathlib import Path
from typing import Any

from mmflow.core.errors import MmflowError


def read_mat(file: Path, *names: str) -> dict[str, Any]:
    """Read the named variables of a MATLAB file. Structs become dicts."""
    import scipy.io

    try:
        variables = scipy.io.loadmat(io.BytesIO(file.read_bytes()), simplify_cells=True)
        return {name: variables[name] for name in names}
    except Exception as error:
        raise MmflowError(
            f"{file} is no MATLAB file with {' and '.join(names)} ({error!r}). Download it again."
        ) from None
