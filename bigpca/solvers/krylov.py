"""Block Lanczos with thick restarts, for matrices too large on both sides to factor.

It asks only for products of the cross product with a block of vectors, each of which is one pass over the data.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view

from bigpca.blocks import Array, lapack
from bigpca.errors import BigPCAError
from bigpca.solvers.base import EPSILON, Spectrum

MOST_PASSES = 2000
_FEWEST_PASSES = 4  # Until then, a few outlying variances can make a flat spectrum look well parted.
_CLUSTER = 1e-3  # Variances this close may hide further copies from a block.
_NEIGHBOURS = 8  # Half of the narrowest block.
_GRACE = 1.35  # Times its patience, for an iteration that is about to finish.
_NOISE_UNSEEN = 3  # Some of the rounding lies outside the basis.
_ROUNDING = {"float32": 1e-9, "float64": 4 * EPSILON}  # Of the first variance: no residual is known below it.


class Iteration(NamedTuple):
    """How many vectors go through each pass, at first and at most, and how many the basis holds."""

    block: int
    widest: int
    capacity: int
    passes: int  # A guess at how many it takes.
    break_even: int | None = None  # After so many, factoring would have been quicker.
    patience: int | None = None  # After so many, it gives way to factoring, unless the end is near.


class SlowError(Exception):
    """The iteration ran out of patience."""


class Krylov:
    name = "krylov"
    summary = None
    tile_copies = 0
    largest_size = lapack.MOST_ELEMENTS

    def uncertainty(self, spectrum: Spectrum, total: float, precision: str, tiles: int) -> Array:
        assert spectrum.errors is not None
        return spectrum.errors + 4 * EPSILON * total + 1.5 * float(np.finfo(precision).eps) * spectrum.squares

    def workspace(self, size: int, count: int) -> int:
        return 3 * 8 * size * count


def iterate(
    apply: Callable[[Array], Array],
    size: int,
    count: int,
    iteration: Iteration,
    tol: float,
    precision: str,
    seed: int,
    start: Array | None = None,
) -> Spectrum:
    """The ``count`` leading eigenpairs of the operator ``apply``. ``start`` has good guesses at them, as columns."""
    rng, start = np.random.default_rng(seed), start if start is not None and len(start) == size else None
    block = rng.standard_normal((min(size, iteration.block if start is None else iteration.widest), size))
    if start is not None:
        block[: start.shape[1]] = start.T
    search = _Search(apply, count, iteration, tol, precision, rng)
    spectrum = search.run(block, _FEWEST_PASSES if start is None else 1)
    # A block finds no more copies of one variance than it has vectors.
    squares, width = spectrum.squares, len(block)
    tops, bottoms = squares[: max(0, count - width)], squares[width - 1 : count - 1]
    if (
        (bottoms > (1 - max(_CLUSTER, min(0.9, 3 * tol))) * tops) & (bottoms > 100 * _ROUNDING[precision] * squares[0])
    ).any():
        del spectrum
        return search.run(rng.standard_normal((min(size, iteration.widest), size)), _FEWEST_PASSES)
    return spectrum


class _Search:
    """Vectors are rows here. ``projected`` is the operator in the basis, as measured, and so not quite symmetric."""

    def __init__(
        self,
        apply: Callable[[Array], Array],
        count: int,
        iteration: Iteration,
        tol: float,
        precision: str,
        rng: np.random.Generator,
    ) -> None:
        self.apply, self.count, self.iteration, self.tol, self.rng = apply, count, iteration, tol, rng
        self.rounding, self.residual_tol, self.passes = _ROUNDING[precision], 0.1 * tol**0.5, 0
        self.passes_left = np.inf

    def run(self, block: Array, fewest: int) -> Spectrum:
        size, earliest = block.shape[1], self.passes + fewest
        capacity = min(size, self.iteration.capacity)
        basis, projected = np.empty((capacity, size)), np.zeros((capacity, capacity))
        block, _ = self._next_block(basis[:0], block, 0.0)
        used = recent = 0
        while True:
            new = slice(used, used + len(block))
            basis[new], used = block, new.stop
            rest = self._product(block)
            projected[:used, new] = 0
            # In exact arithmetic the product lies along the last two blocks; rounding leaves a little along all.
            for part in (slice(recent, used), slice(0, used)):
                before, overlap = np.linalg.norm(rest), basis[part] @ rest.T
                rest -= overlap.T @ basis[part]
                projected[part, new] += overlap
            block, coupling = self._next_block(basis[:used], rest, float(before))
            recent, links = new.start, np.pad(coupling, ((0, 0), (new.start, 0)))
            if used >= self.count:
                current = projected[:used, :used]
                squares, weights = (part[..., ::-1] for part in np.linalg.eigh((current + current.T) / 2))
                errors = self._errors(squares, weights, links, current - current.T, size)
                if errors is not None and (self.passes >= earliest or not len(block)):
                    leading = weights[:, : self.count]
                    vectors, squares = basis[:used].T @ leading, np.maximum(squares[: self.count], 0)
                    return Spectrum(squares, vectors, errors=errors, residuals=(block, links @ leading))
                self.passes_left = self._forecast(squares, weights, links)
                if used + len(block) > capacity:
                    kept = weights[:, : (self.count + capacity - len(block)) // 2]
                    _combine(basis[:used], kept)
                    used, recent, links, reduced = kept.shape[1], 0, links @ kept, kept.T @ current @ kept
                    projected[...] = 0
                    projected[:used, :used] = reduced
            projected[used : used + len(block), :used] = links

    def _product(self, block: Array) -> Array:
        patience = self.iteration.patience or np.inf
        if self.passes >= patience and not self.passes + self.passes_left <= _GRACE * patience:
            raise SlowError
        if self.passes >= MOST_PASSES:
            raise BigPCAError(
                f"The Krylov solver did not converge in {MOST_PASSES:,} passes, because the variances around number "
                f'{self.count} are nearly equal. Raise memory= or tol=, ask for fewer components, or use solver="gram".'
            )
        self.passes += 1
        product = np.ascontiguousarray(self.apply(block.T).T)
        if not np.isfinite(np.linalg.norm(product)):
            raise OverflowError
        return product

    def _next_block(self, basis: Array, rest: Array, scale: float) -> tuple[Array, Array]:
        """Orthonormal rows that are new to the basis and span ``rest``, and its coordinates in them.

        ``rest`` is orthogonal to the basis up to the rounding of vectors of length ``scale``.
        """
        room = min(len(rest), rest.shape[1] - len(basis))
        if room == len(rest):
            overlaps = rest @ rest.T
            if np.linalg.eigvalsh(overlaps)[0] > 1e-6 * max(scale**2, overlaps.trace()):
                # So far from singular, Cholesky twice is as exact as Householder, and several times as quick.
                block = np.linalg.inv(first := np.linalg.cholesky(overlaps)) @ rest
                return np.linalg.inv(second := np.linalg.cholesky(block @ block.T)) @ block, (first @ second).T
        # Where the search has run out of directions, random ones carry it on.
        block = self.rng.standard_normal((room, rest.shape[1]))
        if room == len(rest) and scale:
            block = rest + block * (EPSILON * scale / rest.shape[1] ** 0.5)
        for _ in range(3 if room else 0):
            block = scipy.linalg.qr((block - block @ basis.T @ basis).T, mode="economic", check_finite=False)[0].T
        return block, block @ rest.T

    def _forecast(self, squares: Array, weights: Array, links: Array) -> float:
        """The passes that are left, by Chebyshev's bound for the last variance and the one a block beyond it."""
        last, beyond = squares[self.count - 1], squares[min(self.count + len(links), len(squares)) - 1]
        with np.errstate(all="ignore"):
            residual = np.max(np.linalg.norm(links @ weights[:, : self.count], axis=0) / squares[: self.count])
            return np.maximum(1, np.log(residual / self.residual_tol) / np.arccosh(2 * last / beyond - 1))

    def _errors(self, squares: Array, weights: Array, links: Array, skew: Array, size: int) -> Array | None:
        """The likely error of each variance, or None if more passes would improve one that needs it."""
        wanted, leading = squares[: self.count], weights[:, : self.count]
        residuals = np.linalg.norm(links @ leading, axis=0)
        # Exact products would be symmetric in the basis, so what is not measures their rounding.
        noise = _NOISE_UNSEEN * np.linalg.norm(skew @ leading, axis=0)
        # The spectrum that the basis has missed can be as near as any few neighbours are to each other.
        padded = np.pad(squares, _NEIGHBOURS, "edge")
        spreads = padded[:-_NEIGHBOURS] - padded[_NEIGHBOURS:]
        spreads[:_NEIGHBOURS] = np.inf
        gaps = sliding_window_view(spreads, _NEIGHBOURS + 1).min(axis=1)[: self.count]

        def error(residual: Array) -> Array:
            # Among equal variances, one that is a little larger shows only by its small share in a random vector.
            error = residual**2 / np.maximum(gaps, residual * min(1, 4 / size**0.5) + np.finfo(float).tiny)
            return np.where(residual <= self.residual_tol * wanted, error, np.maximum(error, residual))

        settled = error(1.5 * residuals) <= self.tol * wanted
        if not (settled | (residuals <= np.maximum(noise / 4, self.rounding * squares[0]))).all():
            return None
        total = np.hypot(residuals, noise)
        # Rounding may have used up the margin that was left for it, and one more pass can make room.
        if ((error(total) > 0.6 * self.tol * wanted) & (residuals > noise) & settled).any():
            return None
        return error(total)


def _combine(basis: Array, weights: Array) -> None:
    """Replace the first rows by these combinations of all, in place."""
    for start in range(0, basis.shape[1], 4096):
        part = basis[:, start : start + 4096]
        part[: weights.shape[1]] = weights.T @ part
