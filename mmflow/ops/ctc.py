"""The CTC lattice (Graves et al., 2006). Unit 0 is the blank.

The labels, with a blank before, between and after them, are the states. At each frame a path stays,
moves on by one, or skips a blank that lies between two different labels.
"""

from typing import Any

import numba
import numpy as np

from mmflow.core.errors import MmflowError


def ctc_posteriors(log_probs: Any, labels: Any) -> tuple[np.ndarray, float]:
    """Run the CTC forward-backward algorithm on one utterance.

    Args:
        log_probs: (frames, units), the log probability of each unit at each frame.
        labels: The transcript as unit numbers, without blanks.

    Returns:
        The posterior probability of each unit at each frame given the labels, (frames, units); and
        the log likelihood of the labels.

    Raises:
        MmflowError: If the input is malformed, or no path through the frames spells the labels.
    """
    log_probs, states = _lattice(log_probs, labels)
    emissions = log_probs[:, states]
    forward = _forward(emissions, states)
    backward = _forward(emissions[::-1, ::-1].copy(), states[::-1].copy())[::-1, ::-1]
    log_total = np.logaddexp.reduce(forward[-1, -2:])
    if log_total == -np.inf:
        raise MmflowError(f"{len(labels)} labels have no path through {len(log_probs)} frames.")
    occupancy = np.exp(forward + backward - np.where(emissions > -np.inf, emissions, 0) - log_total)
    posteriors = np.zeros_like(log_probs)
    np.add.at(posteriors.T, states, occupancy.T)
    return posteriors, float(log_total)


def ctc_align(log_probs: Any, labels: Any, open_end: bool = False) -> np.ndarray:
    """Force-align labels to frames with the Viterbi algorithm.

    Args:
        log_probs: (frames, units), the log probability of each unit at each frame.
        labels: The transcript as unit numbers, without blanks.
        open_end: Whether the path may stop short of the last label.

    Returns:
        (frames,), the best path's state at each frame: 2i + 1 within label i, and even in a blank.

    Raises:
        MmflowError: If the input is malformed, or no path through the frames spells the labels.
    """
    log_probs, states = _lattice(log_probs, labels)
    path = _viterbi(log_probs, states, open_end)
    if path[-1] < 0:
        raise MmflowError(f"{len(labels)} labels have no path through {len(log_probs)} frames.")
    return path


def _lattice(log_probs: Any, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """Validate the input, and return the log probabilities and the unit of each state."""
    log_probs, states = np.ascontiguousarray(log_probs, float), np.zeros(2 * len(labels) + 1, int)
    states[1::2] = labels
    if log_probs.ndim != 2 or not log_probs.size or np.isnan(log_probs).any():
        raise MmflowError("Give log probabilities as (frames, units), without NaN.")
    if not ((states[1::2] > 0) & (states[1::2] < log_probs.shape[1])).all():
        raise MmflowError(f"Give labels from 1 to {log_probs.shape[1] - 1}; 0 is the blank.")
    return log_probs, states


@numba.njit(cache=True, nogil=True)
def _forward(emissions: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Return the log forward variables, (frames, states), from emissions of the same shape."""
    alpha = np.full(emissions.shape, -np.inf)
    alpha[0, :2] = emissions[0, :2]
    for t in range(1, len(emissions)):
        for s in range(len(states)):
            total = alpha[t - 1, s]
            if s > 0:
                total = np.logaddexp(total, alpha[t - 1, s - 1])
            if s > 1 and states[s] != states[s - 2]:
                total = np.logaddexp(total, alpha[t - 1, s - 2])
            alpha[t, s] = total + emissions[t, s]
    return alpha


@numba.njit(cache=True, nogil=True)
def _viterbi(log_probs: np.ndarray, states: np.ndarray, open_end: bool) -> np.ndarray:
    """Return the best path's state at each frame, or all -1 if there is no path."""
    frames, count = len(log_probs), len(states)
    moves = np.empty((frames, count), np.uint8)
    best = np.full(count, -np.inf)
    best[0] = 0
    for t in range(frames):
        for s in range(min(count, 2 * t + 2) - 1, -1, -1):  # downwards, so that one row will do
            score, move = best[s], 0
            if s > 0 and best[s - 1] > score:
                score, move = best[s - 1], 1
            if s > 1 and states[s] != states[s - 2] and best[s - 2] > score:
                score, move = best[s - 2], 2
            best[s], moves[t, s] = score + log_probs[t, states[s]], move
    first = 0 if open_end else max(count - 2, 0)
    path, state = np.full(frames, -1), first + best[first:].argmax()
    if best[state] > -np.inf:
        for t in range(frames - 1, -1, -1):
            path[t] = state
            state -= moves[t, state]
    return path
