"""From the first pass's summaries to a spectrum."""

from typing import Any, NamedTuple

import numpy as np

from bigpca.engine import blas_threads_for
from bigpca.errors import BigPCAError, counted
from bigpca.matrix import Matrix
from bigpca.options import Options
from bigpca.passes.accuracy import Accuracy
from bigpca.passes.features import Features, Scaling, describe
from bigpca.solvers import Method, Spectrum, Wanted
from bigpca.summaries import Factor, Moments


class Decomposition(NamedTuple):
    features: Features
    spectrum: Spectrum
    n_components: int  # Any beyond the spectrum's are constant features, one each.
    rank: int

    def accuracy(self, method: Method, n_tiles: int) -> Accuracy:
        return Accuracy.predicted(self.spectrum, method, self.features, n_tiles, self.rank)


def decompose(
    moments: Moments, factor: Factor, solver: Any, matrix: Matrix, options: Options, by_rows: bool = True
) -> Decomposition:
    """Raises OverflowError if the factor's precision could not hold the data's squares."""
    features = describe(moments, Scaling.of(options, matrix.labels), matrix)
    if by_rows:
        if not options.center:
            factor.add_row(moments.n**0.5 * moments.mean)
        factor = factor.weighted(features.weights)
    if not np.isfinite(factor.matrix.trace()):
        raise OverflowError
    count = component_count(features, moments.n, options)
    wanted = Wanted(min(count, int(features.live.sum())), options.share and options.share * features.total)
    with blas_threads_for(factor.matrix.size):
        spectrum = solver.decompose(factor, wanted)
    return Decomposition(
        features, spectrum, len(spectrum.squares) if options.share else count, moments.n - options.center
    )


def component_count(features: Features, n: int, options: Options) -> int:
    """How many components to give, now that masked and constant features are known."""
    present = int((~features.masked).sum())
    varying = min(n, int(features.live.sum()) if options.scale else present)
    available = min(n, present) if options.center else varying
    count = options.count or min(varying, options.at_most or varying)
    if count > available:
        raise BigPCAError(
            f"n_components={count} is too many: the data has only {counted(available, 'usable feature')}, "
            f"and the others are missing throughout or cannot be scaled. Ask for {available} or fewer."
        )
    return count
