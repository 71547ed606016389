"""Which of a table's columns means what."""

import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, field

from mmflow.core.errors import MmflowError, suggest
from mmflow.data.example import IN_CELLS
from mmflow.data.sources import InputSource
from mmflow.data.tables import Table, column_key
from mmflow.data.tables.table import matching

Named = Mapping[str, str | list[str] | None]  # the user's `columns`

_ANY_MEDIA = ["media", "path", "file", "filename", "file_name", "filepath", "file_path"]
_PEOPLE = [
    *["speaker", "spk", "talker", "participant", "subject", "patient", "actor", "signer"],
    *["person", "user"],
]
# Each role, and the column names that fill it when `columns` does not. Earlier names win.
ROLES = {
    "audio": ["audio", "audio_filepath", "audio_path", "wav", *_ANY_MEDIA, "video", "audio_file"],
    "image": ["image", "image_path", *_ANY_MEDIA, "image_name", "image_file", "img"],
    "video": ["video", "video_path", *_ANY_MEDIA, "video_file"],
    "regions": ["regions"],
    "series": ["series", "values"],
    "question": ["question"],
    "answer": ["answer", "answers"],
    "type": ["type", "question_type", "answer_type"],
    "text": ["text", "sentence", "transcript", "transcription", "caption", "wrd", "words"],
    "label": ["label", "class", "labels"],
    "target": [],
    "tags": ["tags"],
    "anomaly": ["anomaly", "anomalous"],
    "group": [
        *["group", "speaker", "speaker_id", "client_id", "group_id"],
        *(name + suffix for name in _PEOPLE for suffix in ("", "_id", "id", "_name")),
    ],
    "split": ["split"],
    "id": ["id"],
    "start": ["offset"],  # and the names that `_TIME` matches
    "end": [],
    "duration": ["duration", "duration_seconds", "duration_s", "duration_ms", "dur"],
    "channel": ["channel"],
}
_OF_INPUTS = ("audio", "image", "video", "regions", "series")
_OF_QUESTIONS = ("question", "answer", "type")
_OF_SEGMENTS = ("start", "end", "duration", "channel")
_SPLIT_ALIASES = ("set", "subset", "mode", "partition", "phase")  # where they hold splits' names
_SPLIT_WORDS = {"train", "training", "dev", "val", "valid", "validation", "test", "testing"}
_CHANNELS = re.compile(r"\d{1,2}(\.0)?|[ablr]|left|right", re.IGNORECASE)
_BEFORE = "(time|timestamp|t|seg|segment|clip|utterance|frame|sample)?"
_AFTER = "(time|timestamp)?(in)?(s|secs?|seconds?|ms|msec|milliseconds?|samples?|frames?)?"
_TIME = {
    "start": re.compile(f"{_BEFORE}(start|begin|onset|min){_AFTER}"),
    "end": re.compile(f"{_BEFORE}(end|stop|finish|max){_AFTER}"),
}


@dataclass
class Roles:
    """The columns of a table that fill each role, such as label or group, and each input."""

    columns: dict[str, list[str]] = field(default_factory=dict)  # by role
    inputs: dict[str, list[str]] = field(default_factory=dict)  # by the input's name

    def others(self, table: Table) -> list[str]:
        """Return the columns that fill no role or input, which are kept as metadata."""
        used = {
            name for columns in (*self.columns.values(), *self.inputs.values()) for name in columns
        }
        return [name for name in table.names if name not in used]

    def describe(self, table: Table) -> dict[str, str]:
        """Return what each column is used for, such as "label" or "input audio", in table order."""
        uses: dict[str, list[str]] = {name: [] for name in table.names}
        for name, columns in self.inputs.items():
            for column in columns:
                uses[column].append(f"input {name}")
        for role, columns in self.columns.items():
            if role not in self.inputs:
                for column in columns:
                    uses[column].append(role)
        return {
            column: " and ".join(column_uses) or "metadata" for column, column_uses in uses.items()
        }


def _listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def _fields_of(pattern: str) -> list[str]:
    try:
        return [name for _, name, _, _ in string.Formatter().parse(pattern) if name is not None]
    except ValueError as error:
        raise MmflowError(f"params.yaml: the `pattern` {pattern!r} is wrong: {error}.") from None


def expected_names(named: Named, inputs: Mapping[str, InputSource]) -> list[str]:
    """Return the names and patterns that identify a table's header, the likeliest first.

    The arguments are as for `find_roles`.
    """
    modalities = {source.modality for source in inputs.values()}
    names = [name for given in named.values() for name in _listed(given)]
    for name, source in inputs.items():
        names += source.columns or _fields_of(source.pattern or "") or [source.column or name]
    for role in "text", "label", *ROLES:
        if role not in named and (role in modalities or role not in _OF_INPUTS):
            names += ROLES[role]
    return list(dict.fromkeys(map(column_key, names)))


def find_roles(table: Table, named: Named, inputs: Mapping[str, InputSource]) -> Roles:
    """Assign a table's columns to roles and inputs. What the user named comes before any guess.

    Args:
        table: The table.
        named: The user's `columns` setting. A role that is set to None is not guessed.
        inputs: Each input's settings, by the input's name.
    """
    roles, modalities = Roles(), {source.modality for source in inputs.values()}
    if not table.names:  # an empty file of JSON
        raise MmflowError(f"{table.path} has no rows. Fill it in, or move it away.")
    for role, names in named.items():
        if names and role not in _OF_INPUTS:
            roles.columns[role] = _columns(table, _listed(names), f"`columns: {{{role}: NAME}}`")
    for name, source in inputs.items():
        if not any("*" in pattern for pattern in source.columns or ()):
            roles.inputs[name] = _input_columns(table, name, source, named, inputs)
    if "text" in roles.inputs:
        roles.columns["text"] = roles.inputs["text"]

    taken = {name for columns in roles.columns.values() for name in columns}
    for name, columns in roles.inputs.items():
        if _is_exclusive(inputs[name]):
            taken.update(columns)
    free = [name for name in table.names if name not in taken]
    for role in _guessable(modalities, free, roles):
        if role in named or role in roles.columns:
            continue
        if guess := _guess(table, role, free):
            roles.columns[role] = [guess]
    _settle_segments(roles, free, named)

    # A pattern such as "*" must never take the label, or an id that gives it away.
    for name, source in inputs.items():
        if name not in roles.inputs:
            others = set(roles.others(table))
            exact = set(map(column_key, source.columns or ()))
            matched = _columns(table, source.columns or [], f"`features.{name}.columns`")
            roles.inputs[name] = [
                column for column in matched if column in others or column in exact
            ]
            if not roles.inputs[name]:
                raise MmflowError(
                    f"{table.path}: every column that `{name}` names has another use."
                )
    _refuse_given_targets(table, roles)
    return roles


def _is_exclusive(source: InputSource) -> bool:
    """Return whether an input's columns are closed to roles. A category can also be the group."""
    return source.modality in ("numbers", "series", "array") and not source.pattern


def _refuse_given_targets(table: Table, roles: Roles) -> None:
    targets = {name for role in ("label", "target") for name in roles.columns.get(role, ())}
    for name, columns in roles.inputs.items():
        if shared := targets.intersection(columns):
            raise MmflowError(
                f"{table.path}: the column {min(shared)!r} is both the input `{name}` and what is "
                "to be predicted. Name another column for one of them."
            )


def _columns(table: Table, names: list[str], setting: str) -> list[str]:
    columns: list[str] = []
    for name in names:
        fix = f"Name the right one with {setting}."
        columns += matching([name], table.names) or [table.require(name, fix)]
    return list(dict.fromkeys(columns))


def _input_columns(
    table: Table, name: str, source: InputSource, named: Named, inputs: Mapping[str, InputSource]
) -> list[str]:
    if source.file:
        return []
    given = source.columns or _listed(source.column) or _fields_of(source.pattern or "")
    if given:
        return _columns(table, given, f"`features.{name}.{source.places[0]}`")
    candidates = [column_key(name)]
    is_alone = sum(other.modality == source.modality for other in inputs.values()) == 1
    if name == source.modality or is_alone:
        usual = _listed(named.get(source.modality))
        candidates = list(map(column_key, usual)) or candidates + ROLES.get(source.modality, [])
    if column := next((key for key in candidates if key in table.names), None):
        return [column]
    several = "columns" if source.modality in IN_CELLS[1:] else "column"
    setting = f"columns: {{{name}: NAME}}" if name in ROLES else f"features.{name}.{several}"
    raise MmflowError(
        f"{table.path} has no column {candidates[0]!r}. Name the right one with `{setting}`, or "
        f"change `features`. {suggest(candidates[0], table.names)}"
    )


def _guessable(modalities: set[str], free: list[str], roles: Roles) -> list[str]:
    """The roles that mean something in a table of these inputs."""
    guessable = ["id", "split", "group"]
    has_label = "label" in roles.columns or not set(ROLES["label"]).isdisjoint(free)
    # Beside a label, a question may be just a note on the image.
    named_by_user = roles.columns.keys() & {"question", "answer"}
    has_questions = named_by_user or ("question" in free and not has_label)
    if has_questions and modalities <= {"image", "regions"}:
        return [*guessable, *_OF_QUESTIONS]
    guessable += ["text", "label"]
    if not has_label and modalities <= {"text", "series"}:  # elsewhere, tags are keywords
        guessable.append("tags")
    if "video" in modalities:
        guessable.append("anomaly")
    if modalities & {"audio", "video"}:
        guessable += _OF_SEGMENTS if "audio" in modalities else _OF_SEGMENTS[:-1]
    return guessable


def _guess(table: Table, role: str, free: list[str]) -> str | None:
    candidates = [name for name in ROLES[role] if name in free]
    if role in _TIME:
        squeezed = {name: re.sub("[^a-z]", "", name) for name in free}
        timed = [
            n
            for n in free
            if _TIME[role].fullmatch(squeezed[n]) and squeezed[n] not in ("min", "max")
        ]
        candidates = sorted(timed, key=lambda name: "frame" in name) + candidates
    if role == "split":
        candidates += [
            name for name in _SPLIT_ALIASES if name in free and _holds_splits(table, name)
        ]
    if role == "channel":  # which can as well be where a video was published
        candidates = [
            name for name in candidates if all(map(_CHANNELS.fullmatch, _distinct(table, name)))
        ]
    return candidates[0] if candidates else None


def _distinct(table: Table, name: str) -> list[str]:
    return table.filled(name).unique().drop_null().to_pylist()


def _holds_splits(table: Table, name: str) -> bool:
    words = {value.lower() for value in _distinct(table, name)}
    return len(words) > 1 and words <= _SPLIT_WORDS


def _settle_segments(roles: Roles, free: list[str], named: Named) -> None:
    """Decide between the columns of a segment, which depend on each other."""
    columns = roles.columns
    has_end = "end" in columns or "end" in named
    if "offset" in free and not has_end and "onset" in columns.get("start", [""])[0]:
        columns["end"] = ["offset"]  # as sound events are annotated
    if "duration" in columns and ("end" in columns or "start" not in columns):
        del columns["duration"]  # NeMo and SpeechBrain give one for every file
