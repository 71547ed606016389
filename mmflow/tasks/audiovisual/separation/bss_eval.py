"""BSS Eval (Vincent, Gribonval and Févotte, 2006), without a search over permutations.

An estimate is projected on delayed copies of its own source, and on those of all sources. Only the
projections' energies are needed, and these follow from correlations alone.
"""

import numba
import numpy as np
import scipy.fft

_TAPS = 512
_LIMIT = 1e-6  # scores stay within 60 dB of zero, where silence or a perfect copy has none


def bss_eval(sources: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """(sources, samples) and (tries, sources, samples) to SDR, SIR and SAR: (3, tries, sources)."""
    count, size = len(sources), scipy.fft.next_fast_len(sources.shape[1] + _TAPS, real=True)
    signals = np.concatenate([sources, *estimates], dtype=float)
    spectra = scipy.fft.rfft(signals, size)
    # (sources, signals, lags)
    products = np.stack(
        [scipy.fft.irfft(own.conj() * spectra, size)[:, :_TAPS] for own in spectra[:count]]
    )
    among, found = products[:, :count].copy(), products[:, count:]
    among[range(count), range(count), 0] *= 1 + 1e-10  # pure tones leave the systems singular
    own = ((among[n, n][None, None], found[None, n, n::count]) for n in range(count))
    target = np.stack([_projected(*map(np.ascontiguousarray, pair)) for pair in own], axis=1)
    any_source = _projected(among, found.copy()).reshape(target.shape)
    whole = np.square(signals[count:]).sum(axis=1).reshape(target.shape)
    wanted, errors = [target, target, any_source], [whole, any_source, whole]
    ratios = np.array(wanted) / np.maximum(np.subtract(errors, wanted), 1e-30)
    return 10 * np.log10(ratios.clip(_LIMIT, 1 / _LIMIT))


@numba.njit(cache=True, nogil=True)
def _projected(among: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Each estimate's energy within the delayed sources, by Whittle's block Levinson recursion.

    Each further delay adds the energy along what the earlier ones cannot predict of it.
    """
    count, _, taps = among.shape
    forward = np.zeros((count, count, taps))
    forward[:, :, 0] = np.eye(count)
    backward = forward.copy()
    forward_error, backward_error = among[:, :, 0].copy(), among[:, :, 0].copy()
    among, found = among[:, :, ::-1].copy(), found[:, :, ::-1].copy()
    energies = np.zeros(found.shape[1])
    for order in range(taps):
        inverse = np.linalg.inv(forward_error)
        fresh = _filtered(forward, found, order, order)
        energies += (fresh * (inverse @ fresh)).sum(axis=0)
        if order + 1 < taps:
            gap = _filtered(forward, among, order, order + 1)
            ahead, behind = gap @ np.linalg.inv(backward_error), gap.T @ inverse
            longer = _less(forward, ahead, backward, order)
            forward, backward = longer, _less(backward, behind, forward, order)
            forward_error -= ahead @ gap.T
            backward_error -= behind @ gap
    return energies


@numba.njit(fastmath=True)
def _filtered(predictor: np.ndarray, mirrored: np.ndarray, order: int, lag: int) -> np.ndarray:
    """Σ_k predictor[k] @ values[lag - k], where `mirrored` holds the values from last to first."""
    result, start = np.zeros(mirrored.shape[:2]), mirrored.shape[2] - 1 - lag
    for i, j, column in np.ndindex(len(result), *result.shape):
        weights, values, total = predictor[i, j], mirrored[j, column, start:], 0.0
        for k in range(order + 1):
            total += weights[k] * values[k]
        result[i, column] += total
    return result


@numba.njit(fastmath=True)
def _less(own: np.ndarray, gain: np.ndarray, other: np.ndarray, order: int) -> np.ndarray:
    """The predictor of the next order: own[k] - gain @ other[order + 1 - k]."""
    result = own.copy()
    for i, j, column in np.ndindex(len(gain), *gain.shape):
        row, values, factor = result[i, column], other[j, column], gain[i, j]
        for k in range(1, order + 2):
            row[k] -= factor * values[order + 1 - k]
    return result
