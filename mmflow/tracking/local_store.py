"""The project's own MLflow store: mlflow.db, and the runs' files under mlruns/."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

PROJECT_TAG = "mmflow.project"  # on each run: the folder of the project that wrote it


def store_uri(home: Path) -> str:
    """Return the tracking URI of the SQLite store in the project's folder."""
    return f"sqlite:///{quote(str(home / 'mlflow.db'))}"


def artifacts_uri(home: Path, experiment: str) -> str:
    """Return the URI of the folder that holds an experiment's artifacts."""
    return (home / "mlruns" / experiment).as_uri()


def follow_move(home: Path) -> None:
    """Point the store at the project's folder, if that has been moved, renamed or copied.

    MLflow holds absolute paths, and its API cannot change them.
    """
    if not (file := home / "mlflow.db").exists():
        return
    # Tracking never stops the work, and a `Tracker` reports a store that cannot be used.
    with suppress(sqlite3.Error), closing(sqlite3.connect(file)) as store, store:
        query = "SELECT DISTINCT value FROM tags WHERE key = ? AND value != ?"
        for (former,) in store.execute(query, (PROJECT_TAG, str(home))).fetchall():
            old, new = (f"{artifacts_uri(Path(folder), '')}/" for folder in (former, home))
            for table, column in ("experiments", "artifact_location"), ("runs", "artifact_uri"):
                update = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                store.execute(update, (old, new))
            update = "UPDATE tags SET value = ? WHERE key = ? AND value = ?"
            store.execute(update, (str(home), PROJECT_TAG, former))
