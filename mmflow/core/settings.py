"""Typed settings: each component declares its own, and params.yaml is checked against them."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import pydantic

from mmflow.core.errors import MmflowError, suggest
from mmflow.core.hashing import digest_path
from mmflow.core.machine import expanded

# Absolute, because Ray workers do not share the driver's working folder.
UserPath = Annotated[Path, pydantic.AfterValidator(lambda path: expanded(path).absolute())]
Fraction = Annotated[float, pydantic.Field(ge=0, lt=1)]


class Settings(pydantic.BaseModel):
    """A block of params.yaml. The content of every `Path` in it counts as a setting too."""

    model_config = pydantic.ConfigDict(
        frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    # Keys that say where or how fast the work runs. They are no part of a result's identity.
    operational: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def parse(cls, values: Any, where: str, siblings: Iterable[str] = ()) -> Self:
        """Validate a block of settings, and raise `MmflowError` with a line for each problem.

        Args:
            values: The block as read from YAML.
            where: Its place, such as "params.yaml: datasets.digits", which starts each message.
            siblings: Keys of the same block that the caller took out. They are suggested for a
                misspelt key.
        """
        try:
            return cls.model_validate(values, context={cls: siblings})
        except pydantic.ValidationError as error:
            raise MmflowError("\n".join(_explain(where, e) for e in error.errors())) from None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any, info: pydantic.ValidationInfo) -> Any:
        if isinstance(values, dict) and cls.model_config.get("extra") != "allow":
            for key in values:
                if key not in cls.model_fields:
                    known = [*cls.model_fields, *(info.context or {}).get(cls, ())]
                    raise ValueError(f"unknown key {key!r}. {suggest(str(key), known)}")
        return {} if values is None else values

    def files(self) -> Iterator[Path]:
        """Yield every file or folder that these settings name, also in nested settings."""
        return _paths_in([value for _, value in self])

    def pinned(self) -> Self:
        """Return a copy that fixes every choice which would depend on the machine or the date.

        Such choices are the revision of pretrained weights, and the precision that they run in.
        """
        return self.model_copy(update={key: _pinned(value) for key, value in self})

    def revisions(self) -> list[str | None]:
        """Return the revision of each model that these settings take from the hub."""
        return [revision for inner in self._nested() for revision in inner.revisions()]

    def references(self) -> list[str]:
        """Return a reference to each class that these settings name, such as an encoder."""
        return [reference for inner in self._nested() for reference in inner.references()]

    def _nested(self) -> Iterator["Settings"]:
        for _, value in self:
            for item in value.values() if isinstance(value, dict) else [value]:
                if isinstance(item, Settings):
                    yield item

    def identity(self) -> dict[str, Any]:
        """Return the settings that decide a result, with each path replaced by its content's hash.

        Keys in `operational` are left out.
        """
        return {key: _identity(value) for key, value in self if key not in self.operational}


def _explain(where: str, error: Any) -> str:
    """Turn one of pydantic's validation errors into a message for the user."""
    place = ".".join([where, *(str(part) for part in error["loc"])]).replace(":.", ": ")
    if error["type"] == "value_error":
        return f"{place.rstrip(':')}: {error['ctx']['error']}"
    if error["type"] == "missing":
        return f"{place} is missing. Add it."
    expected = "Input should be a block of `key: value` lines"
    message = expected if error["type"] in ("model_type", "dict_type") else error["msg"]
    return f"{place.rstrip(':')}: {message}, not {error['input']!r}."


def _pinned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _pinned(item) for key, item in value.items()}
    return value.pinned() if isinstance(value, Settings) else value


def _paths_in(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, Settings):
        yield from value.files()
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(item)


def _identity(value: Any) -> Any:
    if isinstance(value, Path):
        return digest_path(value)
    if isinstance(value, Settings):
        return value.identity()
    if isinstance(value, dict):
        return {key: _identity(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_identity(item) for item in value]
    return value


def dotted(block: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested blocks into one dictionary, with keys such as `train.lr`."""
    flat: dict[str, Any] = {}
    for key, value in block.items():
        name = f"{prefix}{key}"
        flat |= dotted(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def with_paths(value: Any, places: Mapping[str, str]) -> Any:
    """Return a copy of dumped settings with some paths replaced.

    Args:
        value: Settings as JSON-like values.
        places: The new path for each old one.
    """
    if isinstance(value, Mapping):
        return {key: with_paths(item, places) for key, item in value.items()}
    if isinstance(value, list):
        return [with_paths(item, places) for item in value]
    return places.get(value, value) if isinstance(value, str) else value
