"""Where in a corpus an input comes from."""

from typing import Self

import pydantic

from mmflow.core.settings import Settings


class InputSource(Settings):
    """The settings of an input that tell the reader where to find it.

    The other keys in the input's block of params.yaml are settings of its feature.
    """

    modality: str
    column: str | None = None
    columns: list[str] | None = None  # names, or patterns such as "AU*"
    pattern: str | None = None  # a path made of columns, as in "wavs/{id}.wav"
    file: str | None = None  # a NumPy file that holds the arrays of all rows
    key: str | None = None  # the feature's too: the array to take from an .npz file
    required: bool = False  # whether a row without it is skipped

    @pydantic.field_validator("columns", mode="before")
    @classmethod
    def _one_is_a_list(cls, columns: object) -> object:
        return [columns] if isinstance(columns, str) else columns

    @pydantic.model_validator(mode="after")
    def _fits_the_modality(self) -> Self:
        if len(given := self.places) > 1:
            raise ValueError(f"give only one of `{given[0]}` and `{given[1]}`.")
        if self.columns and self.modality not in ("text", "numbers", "categories", "series"):
            fix = "For a file's own columns, use `select`." if self.modality == "array" else ""
            raise ValueError(f"{self.modality} comes from one `column`. {fix}".strip())
        if self.pattern and self.modality in ("text", "numbers", "categories"):
            raise ValueError(f"{self.modality} comes from columns, and not from a `pattern`.")
        if self.file and self.modality != "array":
            raise ValueError("`file` goes with `modality: array`.")
        return self

    @property
    def places(self) -> list[str]:
        """The keys among `column`, `columns`, `pattern` and `file` that are set."""
        return [key for key in ("column", "columns", "pattern", "file") if getattr(self, key)]
