"""Adding the columns of another table to the rows that share a key with it."""

import pyarrow.compute as pc

from mmflow.core.errors import MmflowError
from mmflow.core.settings import Settings
from mmflow.data.corpora.manifest.inputs import below
from mmflow.data.example_table import Fault, skipping
from mmflow.data.tables import Header, Table, column_key, load_table, stem_of


class Join(Settings):
    """The settings of a further table, whose columns are added to the main one by a shared key."""

    path: str  # relative to the main table's folder
    key: str | None = None  # by default `id`, or else the one column that both tables have
    other_key: str | None = None  # its name in this table, if that differs
    sheet: str | None = None  # of a spreadsheet that has several


def join_tables(table: Table, join: Join, header: Header) -> tuple[Table, list[Fault]]:
    """Left-join another table to this one.

    Args:
        table: The main table.
        join: The other table's path and key.
        header: The main table's header hints, which help to find the other's header too.

    Returns:
        The table with the other's columns, which are null in a row that has no match, and a skipped
        fault for each unmatched row of the other table. A column whose name is taken gets the other
        table's name as a prefix.
    """
    keys = list(filter(None, [join.other_key, join.key]))
    expected = Header([*keys, *table.names, *header.expected])
    other = load_table(below(table.path.parent, join.path), expected, join.sheet)
    if not (key := join.key):
        shared = [name for name in table.names if name in other.names]
        if "id" not in shared and len(shared) != 1:
            raise MmflowError(
                f"{table.path} and {other.path} share {len(shared)} columns. Name the one that "
                f"pairs their rows, as in `join: {{path: {join.path}, key: NAME}}`."
            )
        key = "id" if "id" in shared else shared[0]
    ours = table.filled(table.require(key, "Name the right one with `key`."))
    other_key = other.require(join.other_key or key, "Name the right one with `other_key`.")
    theirs = other.filled(other_key)
    firsts = pc.index_in(theirs, theirs, skip_nulls=True).to_numpy(zero_copy_only=False)
    other.refuse(other_key, firsts < range(len(other)), "an earlier row has too. Keep one of them")
    partners = pc.index_in(ours, theirs, skip_nulls=True)
    if len(table) and partners.null_count == len(table):
        raise MmflowError(
            f"No {key} of {table.path}, such as {ours[0].as_py()!r}, is in {other.path}. "
            "Spell them alike, or name another `key`."
        )
    for name in other.names:
        if name in other.embedded:
            raise MmflowError(f"{other.path} holds media. Make it the `path`, and join the other.")
        if name != other_key:
            new_name = column_key(f"{stem_of(other.path)}_{name}") if name in table.names else name
            table = table.with_column(new_name, other.cells[name].take(partners))
    unmatched = theirs.filter(pc.invert(pc.is_in(theirs, ours))).to_pylist()
    reason = f"is in {other.path.name}, and not in {table.path.name}"
    return table, [skipping(str(name), None, reason) for name in unmatched]
