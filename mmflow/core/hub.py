"""Pretrained models on the Hugging Face hub: fixing their revision, and loading them."""

import functools
import os
from pathlib import Path
from typing import Any, Self

from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json
from mmflow.core.settings import Settings, UserPath

_CONFIG = "config.json"  # which every model has


class FromHub(Settings):
    """Settings that can name a model on the hub."""

    revision: str | None = None  # a commit, tag or branch; by default, the main branch

    def repository(self) -> str | None:
        """Return the model's name on the hub, or None if nothing is downloaded."""
        raise NotImplementedError

    def commit(self) -> str | None:
        """Return the commit that `revision` resolves to, or None if it cannot be resolved."""
        repository = self.repository()
        config = repository and _config_file(repository, self.revision)
        return config.parent.name if config else None

    def pinned(self) -> Self:
        """Return a copy whose `revision` is a commit, if it can be resolved to one."""
        return super().pinned().model_copy(update={"revision": self.commit() or self.revision})

    def revisions(self) -> list[str | None]:
        return [self.commit(), *super().revisions()]


class HubModel(FromHub):
    """Settings that name a transformers model, on the hub or in a folder."""

    name: str
    folder: UserPath | None = None  # a downloaded model, in place of the hub's

    @property
    def source(self) -> str:
        """What `from_hub` loads."""
        return str(self.folder or self.name)

    def repository(self) -> str | None:
        return None if self.folder else self.name


def quieten_hub() -> None:
    """Turn off the hub's telemetry, progress bars and conversion service.

    Call it before importing a library that can download.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # Or transformers would post the name of a model without safetensors to a conversion service.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"


def downloaded_config(repository: str, revision: str | None = None) -> Path | None:
    """Return the path of the model's config.json if it has been downloaded, or else None.

    The file lies in a folder that is named after its commit.
    """
    quieten_hub()
    import huggingface_hub

    file = huggingface_hub.try_to_load_from_cache(repository, _CONFIG, revision=revision)
    return Path(file) if isinstance(file, str) else None


@functools.cache
def _config_file(repository: str, revision: str | None) -> Path | None:
    """Return the path of the model's config.json, downloading it if need be, or else None.

    A cached copy comes first, so that an update on the hub changes no result by itself.
    """
    if file := downloaded_config(repository, revision):
        return file
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repository, _CONFIG, revision=revision))
    except (OSError, ValueError):  # loading the model says what is wrong
        return None


@functools.cache
def timm_repository(name: str) -> str | None:
    """Return the hub repository of a timm model's weights, or None if timm knows of none."""
    name = name.removeprefix("timm/")
    if downloaded_config(usual := f"timm/{name}"):  # importing timm would take seconds
        return usual
    quieten_hub()
    import timm

    try:
        published = timm.get_pretrained_cfg(name)
    except RuntimeError:  # an unknown tag
        return None
    return published.hf_hub_id if published else None


def read_config(source: str, revision: str | None) -> dict[str, Any] | None:
    """Read the config.json of a folder or of a model on the hub. Return None if there is none."""
    file = Path(source, _CONFIG) if os.path.isdir(source) else _config_file(source, revision)
    return read_json(file) if file and file.is_file() else None


def from_hub(kind: str, source: str, revision: str | None, **options: Any) -> Any:
    """Load a part of a model with transformers. No code or pickle that comes with it is run.

    Args:
        kind: The name of a class, such as AutoConfig.
        source: A name on the hub, or a folder.
        revision: The commit to take from the hub.
        options: Further arguments of its `from_pretrained`.
    """
    quieten_hub()
    import transformers

    transformers.logging.set_verbosity_error()
    options |= {"use_safetensors": True} if kind.startswith("AutoModel") else {}
    try:
        return getattr(transformers, kind).from_pretrained(
            source, revision=revision or "main", trust_remote_code=False, **options
        )
    except (OSError, TypeError, ValueError) as error:
        raise MmflowError(
            f"Cannot load the model {source!r}: {error}\nCheck `name`, and that the model has "
            "safetensors weights. Where the hub cannot be reached, name a downloaded model under "
            "`folder`."
        ) from None
