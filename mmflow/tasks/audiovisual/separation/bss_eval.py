"""BSS Eval (Vincent, Gribonval and Févotte, 2006), without a search over permutations.

An estimate is projected on delayed copies of its own source, and on those of all sources. Only the
projections' energies are needed, and these follow from correlations alone.
"""

import numpy as np
import scipy.fft
import scipy.linalg

_TAPS = 512
_LIMIT = 1e-6  # scores stay within 60 dB of zero, where silence or a perfect copy has none


def bss_eval(sources: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """(sources, samples) and (tries, sources, samples) to SDR, SIR and SAR: (3, tries, sources)."""
    count, size = len(sources), scipy.fft.next_fast_len(sources.shape[1] + _TAPS, real=True)
    true, found = (scipy.fft.rfft(each.astype(float), size) for each in (sources, estimates))
    among = scipy.fft.irfft(true.conj()[:, None] * true, size)  # (sources, sources, lags)
    among[range(count), range(count), 0] *= 1 + 1e-10  # pure tones leave the systems singular
    lags = np.arange(_TAPS)
    gram = np.block([[scipy.linalg.toeplitz(c[lags], c[-lags]) for c in row] for row in among])
    # (tries, estimates, sources, lags)
    with_sources = scipy.fft.irfft(true.conj() * found[:, :, None], size)[..., :_TAPS]

    def energy(gram: np.ndarray, correlations: np.ndarray) -> np.ndarray:
        lower = scipy.linalg.cholesky(gram, lower=True, check_finite=False)
        whitened = scipy.linalg.solve_triangular(
            lower, correlations.T, lower=True, check_finite=False
        )
        return np.square(whitened).sum(axis=0)

    blocks = gram.reshape(count, _TAPS, count, _TAPS)
    target = np.stack(
        [energy(blocks[n, :, n], with_sources[:, n, n]) for n in range(count)], axis=1
    )
    any_source = energy(gram, with_sources.reshape(-1, len(gram))).reshape(target.shape)
    whole = np.square(estimates, dtype=float).sum(axis=2)
    pairs = (
        (target, whole - target),
        (target, any_source - target),
        (any_source, whole - any_source),
    )
    ratios = np.array([wanted / np.maximum(error, 1e-30) for wanted, error in pairs])
    return 10 * np.log10(ratios.clip(_LIMIT, 1 / _LIMIT))
