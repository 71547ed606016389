"""A project: its params.yaml, and where its outputs lie."""

import os
import re
from pathlib import Path
from typing import Any, Literal

import ruamel.yaml

from mmflow.core.buckets import BucketPath
from mmflow.core.errors import MmflowError, suggest
from mmflow.core.files import read_text
from mmflow.core.settings import Settings

Section = Literal["generate", "datasets", "experiments"]

_NAME = re.compile(r"\w[\w-]*")
_MOST_VALUES = 100_000  # YAML aliases can make a few lines expand without end


class _Params(Settings):
    generate: dict[Any, dict[str, Any]] = {}
    datasets: dict[Any, dict[str, Any]] = {}
    experiments: dict[Any, dict[str, Any]] = {}


class Project:
    """A project's params.yaml, and the paths of its cache and its outputs.
    Args:
        root: Its folder; by default, the working folder.
        params: The text of a params.yaml that has not been written yet.
    """

    def __init__(self, root: Path | None = None, params: str | None = None) -> None:
        self.root = root or Path.cwd()
        # `dvc exp run --temp` works in a copy. The cache and the tracking store stay at home.
        home = Path(os.environ.get("DVC_ROOT", self.root))
        self.home = home if self.root.is_relative_to(home / ".dvc") else self.root
        self.cache = self.home / ".mmflow" / "cache"
        self.fingerprints = self.root / ".mmflow" / "fingerprints"
        # Links to cached shards, for the experiments that use several datasets.
        self.further = self.root / ".mmflow" / "further"
        self.combined = self.root / ".mmflow" / "combined"
        self.generated = self.root / "data" / "generated"
        self.shards = self.root / "data" / "shards"
        self.digests = self.root / "data" / "digests"
        # `prepare` waits for these, since DVC would look at every generated file for each dataset.
        self.generated_marks = self.digests / ".generated"
        self.results = self.root / "results"
        self.plots = self.root / "plots"
        self.metrics = self.root / "metrics"
        self.report = self.results / "report.html"
        self.verified = self.cache / "verified"  # notes on which outputs were found undamaged
        # `mmflow redo` writes a new mark, which is a part of every key in every cache.
        self.redo_file = self.root / ".mmflow-redo"
        marks = (file for file in (self.redo_file, self.home / ".mmflow-redo") if file.exists())
        self.redo_mark = next(map(read_text, marks), "").strip()
        self._params = _Params.parse(
            _read_params(self.root / "params.yaml", params), "params.yaml:"
        )
        for section, blocks in self._params:
            check_names(blocks, f"params.yaml: {section}")

    def names(self, section: Section) -> list[str]:
        """Return the names of a section's entries, in the order of params.yaml."""
        return list(getattr(self._params, section))

    def block(self, section: Section, name: str) -> dict[str, Any]:
        """Return a shallow copy of an entry's settings. An unknown name raises `MmflowError`."""
        blocks = getattr(self._params, section)
        if name not in blocks:
            raise MmflowError(f"params.yaml: {section} has no {name!r}. {suggest(name, blocks)}")
        return dict(blocks[name])

    def outputs(self) -> list[Path]:
        """Return the folders and files that the stages write."""
        paths = [self.root / ".mmflow", self.report, self.generated_marks]
        paths += [self.generated / name for name in self.names("generate")]
        paths += [self.shards / name for name in self.names("datasets")]
        for name in self.names("experiments"):
            paths += [self.results / name, self.digests / name, self.metrics / f"{name}.json"]
            paths += [self.plots / name / "figures", self.plots / name / "scores.csv"]
        return paths

    def require_input(self, path: Path, where: str) -> None:
        """Refuse a user's input that lies where a stage would overwrite it."""
        if self.generator_of(path) or isinstance(path, BucketPath):
            return
        for output in self.outputs():
            if path.resolve().is_relative_to(output.resolve()):
                raise MmflowError(
                    f"{where}: {path} is an output of this pipeline, which may rewrite it. "
                    f"Copy it out of {output.relative_to(self.root)}, and name the copy."
                )

    def find(self, path: Path) -> Path:
        """Return `path`, or its counterpart in the original project if this copy lacks it.

        The copy that `dvc exp run --temp` works in lacks what git ignores, such as raw data.
        """
        if not path.is_relative_to(self.root) or path.exists() or self.generator_of(path):
            return path
        return self.home / path.relative_to(self.root)

    def generator_of(self, path: Path) -> str | None:
        """Return the name of the `generate` entry that writes `path`, or None if none does.

        The path need not exist yet.
        """
        names = self.names("generate")
        return next((name for name in names if path.is_relative_to(self.generated / name)), None)


def check_names(blocks: dict[Any, Any], where: str) -> None:
    """Raise `MmflowError` if a key of `blocks` is not a valid name, or two differ only in case.

    Names become folders and DVC stages, and DVC reads a dot as a step into a block.
    """
    for name in blocks:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise MmflowError(
                f"{where}: {name!r} cannot be a name. Use letters, digits, _ and -, "
                "and put quotes around a number."
            )
    if len({name.lower() for name in blocks}) < len(blocks):
        raise MmflowError(f"{where}: two names differ only in letter case. Rename one.")


def _read_params(path: Path, text: str | None) -> Any:
    if not (text or path.is_file()):
        raise MmflowError(
            f"There is no params.yaml in {path.parent}. "
            "Change to a project's folder, or make one with `mmflow init DIR`."
        )
    try:
        params = ruamel.yaml.YAML(typ="safe", pure=True).load(text or read_text(path))
    except ruamel.yaml.error.MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        hint = "Indent with spaces, write each key once, and put a space after each colon."
        raise MmflowError(f"{path}, line {line}: {error.problem}. {hint}") from None
    except (ruamel.yaml.YAMLError, RecursionError) as error:
        raise MmflowError(f"{path} is not plain YAML: {error}") from None
    pending = [params]
    for _ in range(_MOST_VALUES):
        if not pending:
            return params
        if isinstance(value := pending.pop(), dict | list):
            pending += value.values() if isinstance(value, dict) else value
    raise MmflowError(f"{path} expands to over {_MOST_VALUES:,} values. Use fewer aliases.")
