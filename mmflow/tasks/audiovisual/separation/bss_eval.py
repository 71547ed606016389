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
    """Score estimates of separated sources. Estimate n is compared with source n.

    Args:
        sources: (sources, samples), the true signals.
        estimates: (tries, sources, samples), one or more separations to score.

    Returns:
        (3, tries, sources): the SDR, SIR and SAR in decibels, clipped to ±60.
    """
    count, size = len(sources), scipy.fft.next_fast_len(sources.shape[1] + _TAPS, real=True)
    signals = np.concatenate([sources, *estimates], dtype=float)
    spectra = scipy.fft.rfft(signals, size)
    # (sources, signals, lags)
    correlations = np.stack(
        [scipy.fft.irfft(source.conj() * spectra, size)[:, :_TAPS] for source in spectra[:count]]
    )
    source_corr, estimate_corr = correlations[:, :count].copy(), correlations[:, count:]
    source_corr[range(count), range(count), 0] *= 1 + 1e-10  # pure tones leave the systems singular
    pairs = (
        (source_corr[n, n][None, None], estimate_corr[None, n, n::count]) for n in range(count)
    )
    target = np.stack([_projected(*map(np.ascontiguousarray, pair)) for pair in pairs], axis=1)
    any_source = _projected(source_corr, estimate_corr.copy()).reshape(target.shape)
    total = np.square(signals[count:]).sum(axis=1).reshape(target.shape)
    wanted, errors = [target, target, any_source], [total, any_source, total]
    ratios = np.array(wanted) / np.maximum(np.subtract(errors, wanted), 1e-30)
    return 10 * np.log10(ratios.clip(_LIMIT, 1 / _LIMIT))


@numba.njit(cache=True, nogil=True)
def _projected(source_corr: np.ndarray, estimate_corr: np.ndarray) -> np.ndarray:
    """Return the energy of each estimate's projection on the delayed sources.

    It uses Whittle's block Levinson recursion: each further delay adds the energy along what the
    earlier ones cannot predict of it.

    Args:
        source_corr: (sources, sources, taps), the correlations among the sources.
        estimate_corr: (sources, estimates, taps), the correlations of sources with estimates.
    """
    count, _, taps = source_corr.shape
    forward = np.zeros((count, count, taps))
    forward[:, :, 0] = np.eye(count)
    backward = forward.copy()
    forward_error, backward_error = source_corr[:, :, 0].copy(), source_corr[:, :, 0].copy()
    source_corr, estimate_corr = source_corr[:, :, ::-1].copy(), estimate_corr[:, :, ::-1].copy()
    energies = np.zeros(estimate_corr.shape[1])
    for order in range(taps):
        inverse = np.linalg.inv(forward_error)
        innovation = _filtered(forward, estimate_corr, order, order)
        energies += (innovation * (inverse @ innovation)).sum(axis=0)
        if order + 1 < taps:
            gap = _filtered(forward, source_corr, order, order + 1)
            ahead, behind = gap @ np.linalg.inv(backward_error), gap.T @ inverse
            longer = _next_predictor(forward, ahead, backward, order)
            forward, backward = longer, _next_predictor(backward, behind, forward, order)
            forward_error -= ahead @ gap.T
            backward_error -= behind @ gap
    return energies


@numba.njit(fastmath=True)
def _filtered(predictor: np.ndarray, mirrored: np.ndarray, order: int, lag: int) -> np.ndarray:
    """Return Σ_k predictor[k] @ values[lag - k], where `mirrored` is the values reversed."""
    result, start = np.zeros(mirrored.shape[:2]), mirrored.shape[2] - 1 - lag
    for i, j, column in np.ndindex(len(result), *result.shape):
        weights, values, total = predictor[i, j], mirrored[j, column, start:], 0.0
        for k in range(order + 1):
            total += weights[k] * values[k]
        result[i, column] += total
    return result


@numba.njit(fastmath=True)
def _next_predictor(
    predictor: np.ndarray, gain: np.ndarray, other: np.ndarray, order: int
) -> np.ndarray:
    """Return the predictor of the next order: predictor[k] - gain @ other[order + 1 - k]."""
    result = predictor.copy()
    for i, j, column in np.ndindex(len(gain), *gain.shape):
        row, values, factor = result[i, column], other[j, column], gain[i, j]
        for k in range(1, order + 2):
            row[k] -= factor * values[order + 1 - k]
    return result
