"""Where the right answer stands when one input retrieves another."""

from collections.abc import Mapping

import numpy as np

from mmflow.evaluation.metrics import Mean, Metric, Record, Records

_SIMILARITIES_AT_ONCE = 1 << 24


def ranks_of(
    queries: np.ndarray, candidates: np.ndarray, query_ids: np.ndarray, candidate_ids: np.ndarray
) -> list[int | None]:
    """Rank the distinct candidates for each distinct query.

    A candidate is right if some row pairs it with the query. Wrong ones that tie with it count
    against it, so that embeddings which have collapsed to a point score nothing.

    Args:
        queries, candidates: (rows, width), the embeddings of each row's two inputs.
        query_ids, candidate_ids: (rows,), which are equal where rows have the same input.

    Returns:
        For the first row of each query, the place of its best right candidate, from 1. For any
        other row, None.
    """
    _, query_rows, query_of = np.unique(query_ids, return_index=True, return_inverse=True)
    _, candidate_rows, candidate_of = np.unique(
        candidate_ids, return_index=True, return_inverse=True
    )
    gallery = candidates[candidate_rows]
    ranks: list[int | None] = [None] * len(queries)
    step = max(1, _SIMILARITIES_AT_ONCE // max(len(gallery), 1))
    for start in range(0, len(query_rows), step):
        rows = query_rows[start : start + step]
        similarity = queries[rows] @ gallery.T
        is_right, in_block = np.zeros(similarity.shape, bool), query_of // step == start // step
        is_right[query_of[in_block] - start, candidate_of[in_block]] = True
        best = np.where(is_right, similarity, -np.inf).max(axis=1, keepdims=True)
        ahead = ((similarity >= best - 1e-9) & ~is_right).sum(axis=1)
        for row, count in zip(rows.tolist(), ahead.tolist(), strict=True):
            ranks[row] = 1 + count
    return ranks


def recall(direction: str, k: int) -> Metric:
    """The metric that counts how often a record's `ranks` has a right answer among the first k."""

    def is_found(record: Record) -> bool | None:
        rank = record["ranks"].get(direction)
        return None if rank is None else rank <= k

    return Mean(is_found)


def directions_in(records: Records) -> Mapping[str, None]:
    """The names of the directions, such as `text_to_image`, in which records have `ranks`."""
    if not (records and "ranks" in records[0]):
        return {}
    return dict.fromkeys(direction for record in records for direction in record["ranks"])
