"""Loading the parts of a pretrained model with the transformers library."""

import os
from typing import Any

from mmflow.core.errors import MmflowError


def quieten_hub() -> None:
    """Call it before importing a library that can download."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def from_hub(kind: str, source: str) -> Any:
    """`kind` is a class such as AutoConfig. No code or pickle that comes with a model is run."""
    quieten_hub()
    import transformers

    transformers.logging.set_verbosity_error()
    options = {"use_safetensors": True} if kind.startswith("AutoModel") else {}
    try:
        return getattr(transformers, kind).from_pretrained(
            source, trust_remote_code=False, **options
        )
    except (OSError, TypeError, ValueError) as error:
        raise MmflowError(
            f"Cannot load the model {source!r}: {error}\nCheck `name`. Where the hub cannot "
            "be reached, name a downloaded model under `folder`."
        ) from None
