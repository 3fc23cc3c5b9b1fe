"""A scikit-learn estimator over :func:`bigpca.pca`."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from bigpca.analysis import facts
from bigpca.analysis.evidence import most_likely_count
from bigpca.analysis.monitoring import distances
from bigpca.errors import BigPCAError
from bigpca.fit import fit
from bigpca.libraries import da, require
from bigpca.options import Options
from bigpca.paths import is_path
from bigpca.planning import score_dtype
from bigpca.projection.meeting import meeting
from bigpca.projection.scoring import score_rows
from bigpca.running import Running, absorbed, result_of

require("sklearn", "estimator", "bigpca.PCA")

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin  # noqa: E402
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

# Each of the peers' solvers promises no more than "auto" gives.
_THEIR_SOLVERS = ("full", "covariance_eigh", "arpack", "randomized")
_FITTED = (
    *("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_", "mean_", "var_"),
    *("scale_", "n_components_", "noise_variance_", "result_"),
)


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Exact PCA in bounded memory, in place of scikit-learn's ``PCA`` and ``IncrementalPCA``, and dask-ml's ``PCA``.

    It takes what they take, and whatever else :func:`bigpca.pca` does. A Dask array is transformed lazily.

    Parameters
    ----------
    n_components : int, float, "mle" or None
        A count, a share of the variance, Minka's estimate, or all.
    whiten : bool
        Give the scores unit variance. Components without any variance get zeros.
    svd_solver : str
        As ``solver`` in :func:`bigpca.pca`. The peers' names stand for ``"auto"``.
    tol : float
        The relative error allowed in each variance; 0 stands for 1e-6.
    random_state : int, RandomState or None
        For the vectors that Krylov starts from. None stands for 0.
    scale, missing, memory
        As in :func:`bigpca.pca`.
    copy, batch_size, iterated_power, n_oversamples, power_iteration_normalizer
        The peers' means to memory and accuracy, which have nothing to do here. The data is never changed.

    Attributes
    ----------
    components_, explained_variance_, explained_variance_ratio_, singular_values_, mean_, var_, noise_variance_
        As the peers have them, with ``n_components_``, ``n_samples_``, ``n_samples_seen_``, ``n_features_in_`` and
        ``feature_names_in_``.
    scale_ : ndarray
        What each feature is divided by.
    result_ : xarray.Dataset
        The result, without scores, for :mod:`bigpca.analysis`.

    Examples
    --------
    >>> PCA(1, whiten=True).fit_transform([[0, 0], [1, 2], [2, 4]]).round(9).ravel() + 0
    array([-1.,  0.,  1.])
    """

    _running: Running | None
    _dtype: Any
    _columns: list[Any]
    feature_names_in_: Any

    def __init__(
        self,
        n_components: Any = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: Any = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        batch_size: int | None = None,
        scale: bool | str = False,
        missing: str = "raise",
        memory: str | int | None = None,
    ) -> None:
        self.n_components, self.copy, self.whiten = n_components, copy, whiten
        self.svd_solver, self.tol = svd_solver, tol
        self.iterated_power, self.n_oversamples, self.batch_size = iterated_power, n_oversamples, batch_size
        self.power_iteration_normalizer, self.random_state = power_iteration_normalizer, random_state
        self.scale, self.missing, self.memory = scale, missing, memory

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(X, scores=False)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        scores = self._fit(X, scores=not isinstance(X, da.Array))
        return self._transform(X) if scores is None else self._whitened(np.asarray(scores.data))

    @available_if(lambda self: self.missing == "raise" and self.n_components != "mle")
    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Take in another batch, of any size. The outcome is that of fitting all the batches at once."""
        first = not hasattr(self, "n_samples_seen_")
        batch = self._validated(X, reset=first)
        if not first and self._running is None:
            raise BigPCAError(
                "fit kept no summary to go on from, as it does for up to 1,000 features of taller data. "
                "Give partial_fit every batch, the first too."
            )
        running = absorbed(None if first else self._running, batch, self._options())
        self._running = running._replace(features=self._named(running.features)) if first else running
        self._dtype = score_dtype(getattr(batch, "dtype", np.dtype(float))) if first else self._dtype
        self.n_samples_ = self.n_samples_seen_ = running.summary.moments.n
        self.n_features_in_ = running.features.size
        for name in _FITTED:  # They are worked out when they are next asked for, and not after every batch.
            self.__dict__.pop(name, None)
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in _FITTED or (running := vars(self).get("_running")) is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        self._adopt(result_of(running, self._options(), self._dtype))
        return vars(self)[name]

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._transform(X)

    def inverse_transform(self, X: Any) -> Any:
        check_is_fitted(self)
        scores = X if isinstance(X, da.Array) else check_array(X, dtype=[np.float64, np.float32], ensure_2d=False)
        deviations = np.sqrt(self.explained_variance_[:, None]) if self.whiten else 1
        return scores @ (self.components_ * deviations * self.scale_) + self.mean_

    def get_covariance(self) -> Any:
        """That of the probabilistic model: the components, and even noise in all other directions."""
        return self._model_matrix(1)

    def get_precision(self) -> Any:
        return self._model_matrix(-1)

    def score_samples(self, X: Any) -> Any:
        """Each observation's log-likelihood under that model."""
        check_is_fitted(self)
        variances, noise = self._model()
        values = self._validated(X, reset=False)
        t2, q = distances(self.result_, values, self._reading(), variances).table.T
        scales = self.scale_[~np.isnan(self.mean_)]
        p, others = len(scales), len(scales) - len(variances)
        volume = np.log(variances).sum() + others * np.log(noise) + 2 * np.log(scales).sum()
        found = (-0.5 * (t2 + (q / noise if others else 0) + volume + p * np.log(2 * np.pi))).astype(self._dtype)
        return da.from_array(found) if isinstance(X, da.Array) else found

    def score(self, X: Any, y: Any = None) -> float:
        return float(self.score_samples(X).mean())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_samples_seen_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing != "raise"
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _options(self) -> Options:
        if self.missing in ("drop", "drop_features"):
            raise BigPCAError(
                f'An estimator keeps the data\'s shape, and missing={self.missing!r} does not. Use "mean".'
            )
        state = self.random_state
        seed = int(state or 0) if isinstance(state, Integral | None) else check_random_state(state).randint(2**31 - 1)
        return Options(
            None if self.n_components == "mle" else self.n_components,
            scale=self.scale,
            missing=self.missing,
            solver="auto" if self.svd_solver in _THEIR_SOLVERS else self.svd_solver,
            tol=self.tol or 1e-6,
            seed=seed,
            memory=self.memory,
            progress=False,
        )

    def _reading(self) -> dict[str, Any]:
        return {"memory": self.memory, "progress": False}

    def _validated(self, X: Any, reset: bool, least: int = 1) -> Any:
        """What scikit-learn takes is checked as it would be, but for NaN, which the passes find anyway."""
        self._check_columns(getattr(X, "columns", None), reset)
        paths = is_path(X) or (isinstance(X, list) and X and all(map(is_path, X)))
        if paths or isinstance(X, xr.DataArray | xr.Dataset) or type(X).__module__.startswith(("anndata", "zarr")):
            if reset:
                self.__dict__.pop("feature_names_in_", None)
            return X
        if isinstance(X, da.Array | np.ma.MaskedArray):
            validate_data(self, X, reset=reset, skip_check_array=True)
            return X
        kept = scipy.sparse.issparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "iu")
        dtype = "numeric" if kept else [np.float64, np.float32]
        checks = {"accept_sparse": True, "dtype": dtype, "ensure_all_finite": False, "ensure_min_samples": least}
        return validate_data(self, X, reset=reset, **checks)

    def _check_columns(self, columns: Any, reset: bool) -> None:
        """scikit-learn checks the order only of names that are text, and not of wavelengths, say."""
        names = list(columns) if isinstance(columns, pd.Index) and columns.inferred_type != "string" else []
        if reset:
            self._columns = names
        elif names != self._columns and set(names) == set(self._columns):
            raise BigPCAError("The table has the fitted columns in another order. Put them in the fitted one.")

    def _named(self, features: xr.DataArray) -> xr.DataArray:
        """The features' names pass from scikit-learn to the pipeline or back, whichever has read them."""
        dim, *others = features.dims
        if hasattr(self, "feature_names_in_"):
            return features.assign_coords({dim: self.feature_names_in_})
        if not others and dim in features.indexes and features.indexes[dim].inferred_type == "string":
            self.feature_names_in_ = np.asarray(features.indexes[dim], object)
        return features

    def _fit(self, X: Any, scores: bool) -> xr.DataArray | None:
        data = self._validated(X, reset=True, least=2)
        result = fit(data, replace(self._options(), scores=scores, keeps_summary=self.missing == "raise"))
        if (named := self._named(center := result.center)) is not center:
            result = result.assign_coords(named.coords)
        self._running = Running.after(result)
        self._dtype = result.scores.dtype if scores else score_dtype(getattr(data, "dtype", np.dtype(float)))
        if self.n_components == "mle":
            result = result.isel(component=slice(most_likely_count(result)))
        self.n_samples_ = self.n_samples_seen_ = result.attrs["n_observations"]
        self.n_features_in_ = result.center.size
        self._adopt(result.drop_dims(result.attrs["observation_dim"], errors="ignore"))
        return result.get("scores")

    def _adopt(self, result: xr.Dataset) -> None:
        count, n, dtype = result.sizes["component"], result.attrs["n_observations"], self._dtype
        self.result_, self.n_components_ = result, count
        self.components_ = np.ascontiguousarray(facts.vectors(result).T, dtype)
        self.explained_variance_, self.explained_variance_ratio_, self.singular_values_ = (
            result[name].values.astype(dtype)
            for name in ("explained_variance", "explained_variance_ratio", "singular_values")
        )
        self.mean_, self.scale_ = (result[name].values.ravel().astype(dtype) for name in ("center", "scale"))
        self.var_ = result.feature_variance.values.ravel() * (n - 1) / n
        others, rest = (
            min(n, int(result.center.count())) - count,
            float(result.total_variance - result.explained_variance.sum()),
        )
        self.noise_variance_ = max(rest, 0) / others if others else 0.0

    def _transform(self, X: Any) -> Any:
        data = self._validated(X, reset=False)
        with meeting(self.result_, data, self._reading(), lazy=(lazy := isinstance(X, da.Array))) as met:
            scores = score_rows(met, self.result_).data
        return self._whitened(scores if lazy else np.asarray(scores))

    def _whitened(self, scores: Any) -> Any:
        scores = scores[..., : self.n_components_]
        if not self.whiten:
            return scores
        null = facts.is_null(self.result_, self._dtype)
        return scores * (~null / np.sqrt(np.where(null, 1, self.result_.explained_variance.values))).astype(
            scores.dtype
        )

    def _model(self) -> tuple[Any, float]:
        """Its variances along the components, and across them. None is less than rounding, so that it has a density."""
        floor = float(np.finfo(np.float64).eps * self.result_.total_variance)
        noise = max(self.noise_variance_, floor)
        return np.maximum(self.result_.explained_variance.values, noise), noise

    def _model_matrix(self, power: int) -> Any:
        check_is_fitted(self)
        (variances, noise), vectors = self._model(), facts.vectors(self.result_)
        across = noise**power * (len(variances) < len(vectors))
        matrix = vectors * (variances**power - across) @ vectors.T + across * np.eye(len(vectors))
        return (matrix * np.outer(self.scale_, self.scale_) ** power).astype(self._dtype)
