import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from matplotlib import pyplot
from matplotlib.text import Text
from numpy.testing import assert_allclose

import bigpca
from bigpca import BigPCAError, analysis, plot
from bigpca.plot import points

AWKWARD = [r"$\nonsense$", "_hidden", "<b>", "=1+1", "a\nb"]


@pytest.fixture
def table(rng):
    values = rng.normal(size=(40, 5)) @ rng.normal(size=(5, 5))
    values[0] *= 30
    return pd.DataFrame(values, [*AWKWARD, *(f"s{i}" for i in range(35))], AWKWARD)


@pytest.fixture
def result(table, rng):
    sheet = pd.DataFrame(
        {"$kind$": AWKWARD * 8, "dose": rng.random(40), "day": pd.date_range("2001", periods=40)}, table.index
    )
    return bigpca.pca(table, 4, metadata=sheet.mask(np.eye(40, 3, dtype=bool)), scale=True)


def texts(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.figure.findobj(Text)]


@pytest.mark.parametrize("name", plot.__all__)
def test_each_draws_awkward_names_on_the_axes_that_it_is_given(name, result, table):
    _, (ax, other) = pyplot.subplots(1, 2)
    rotated = analysis.rotate(result, "promax", 3)
    extra = {
        "scores": {"color": "$kind$", "names": True},
        "biplot": {"color": "day", "shape": "$kind$"},
        "outliers": {"data": table},
    }
    assert getattr(plot, name)(result, ax=ax, **extra.get(name, {})) is ax
    assert name == "outliers" or getattr(plot, name)(rotated, ax=other) is other
    assert name in ("scree", "qq") or any(text.startswith(r"\$") for text in texts(ax))
    assert name not in ("scores", "biplot") or "_hidden" in [text.get_text() for text in ax.get_legend().texts]
    assert len(pyplot.get_fignums()) == 1


def test_scores_and_their_ellipse(result):
    ax = plot.scores(result, (3, 1), color="dose", ellipse=0.9)
    assert_allclose(ax.collections[0].get_offsets(), result.scores.sel(component=[3, 1]))
    assert ax.get_xlabel() == f"PC3 ({float(result.explained_variance_ratio[2]):.1%})"
    for shown, fitted in (
        (ax, result.sel(component=[3, 1])),
        (plot.scores(r := analysis.rotate(result, "promax", 2), ellipse=0.9), r),
    ):
        edge = shown.patches[0].get_patch_transform().transform([(1, 0), (0, 1), (0.6, 0.8)])
        assert_allclose(
            (edge @ np.linalg.inv(np.cov(fitted.scores.T)) * edge).sum(axis=1), scipy.stats.chi2.ppf(0.9, 2)
        )


def test_a_legend_has_the_colours_of_its_points(result):
    ax = plot.scores(result, color="$kind$")
    legend = {
        t.get_text(): h.get_color() for t, h in zip(ax.get_legend().texts, ax.get_legend().legend_handles, strict=True)
    }
    for row, level in ((0, "(missing)"), (1, "_hidden"), (7, "<b>")):
        assert_allclose(ax.collections[0].get_facecolors()[row, :3], legend[level][:3])


@pytest.mark.parametrize("color", [None, "side", "value"])
def test_many_observations_become_a_density(color, rng):
    x = rng.normal(size=(2 * points.MOST_MARKS, 3)) * [3, 2, 1]
    result = bigpca.pca(x, metadata=pd.DataFrame({"side": np.where(x[:, 0] > 0, "a", "b"), "value": x[:, 0]}))
    ax = plot.scores(result, color=color)
    (image,), (scores, *_) = ax.images, result.scores.values.T
    counts, *_ = np.histogram2d(result.scores[:, 1], scores, image.get_array().shape[:2])
    assert not ax.collections and ((image.get_array()[..., 3] > 0) == (counts > 0)).mean() > 0.999
    assert_allclose(image.get_extent()[:2], [scores.min(), scores.max()])


def test_names_do_not_cover_each_other(rng):
    table = (
        pd.DataFrame(rng.normal(size=(25, 1)) + 0.3 * rng.normal(size=(25, 10)))
        .add_prefix("feature ")
        .add_prefix("row ", axis=0)
    )
    ax = plot.biplot(bigpca.pca(table))
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.texts if text.get_text()]
    assert len(boxes) == 35 and not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_values_that_are_drawn(result):
    assert_allclose([bar.get_height() for bar in plot.scree(result).patches], 100 * result.explained_variance_ratio)
    assert_allclose(
        [bar.get_width() for bar in plot.loadings(result, 2).patches], np.sort(analysis.loadings(result)[1])
    )
    tips = [text.xy for text in plot.correlation_circle(result).texts if text.get_text()]
    assert_allclose(np.sort(tips, axis=0), np.sort(analysis.correlations(result)[:2].T, axis=0))
    normal, observed = plot.qq(result, 2).lines[0].get_data()
    assert_allclose(observed, np.sort(scipy.stats.zscore(result.scores.values[:, 1])))
    assert_allclose(normal, scipy.stats.norm.ppf((np.arange(40) + 0.5) / 40))
    assert_allclose(plot.associations(result).images[0].get_array(), analysis.associations(result).r2)


def test_a_field_is_a_map_with_north_at_the_top(rng):
    coords = {"time": pd.date_range("2001", periods=30), "lon": [0, 10, 20, 30], "level": [500], "lat": [20, 10, 0]}
    result = bigpca.pca(xr.DataArray(rng.normal(size=(30, 4, 1, 3)), coords).where(lambda c: c.lon > 0), 2)
    drawn = plot.loadings(result).collections[0].get_array().filled(np.nan)
    assert_allclose(drawn, analysis.loadings(result)[0].squeeze().values.T[::-1])
    assert_allclose(plot.scores(result, 2).lines[1].get_ydata(), result.scores[:, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: plot.scores(r, (1, 9)), "no component"),
        (lambda r: plot.scores(r, (1, 1)), "two different"),
        (lambda r: plot.scores(r, color="nothing"), "needs the annotation 'nothing'"),
        (lambda r: plot.scores(r, shape="dose"), "Use color="),
        (lambda r: plot.scores(r.drop_vars("scores")), "no scores"),
        (lambda r: plot.outliers(r), "needs the data"),
        (lambda r: plot.loadings(bigpca.pca(np.random.default_rng(0).random((9, 2, 2, 2)))), "Select from the result"),
    ],
)
def test_refusals(call, message, result):
    with pytest.raises(BigPCAError, match=message):
        call(result)


@pytest.mark.parametrize(
    ("lon", "drawn"),
    [([160, 170, -180, -170, -160], (155, 205)), ([0, 10, 20, 100, 110], (-5, 115))],
    ids=["across", "apart"],
)
def test_a_map_paints_only_where_there_is_data(lon, drawn, rng):
    result = bigpca.pca(xr.DataArray(rng.normal(size=(20, 2, 5)), {"lat": [0, 10], "lon": lon}, ("time", "lat", "lon")))
    mesh = plot.loadings(result).collections[0]
    edges = mesh.get_coordinates()[0, :, 0]
    assert (edges[0], edges[-1]) == drawn and np.diff(edges)[~np.ma.getmaskarray(mesh.get_array()[0])].sum() == 50


def test_chosen_names_projected_scores_and_wavelengths(result, table, rng):
    ax = plot.scores(result, names=["s3", "s1"], projected=bigpca.project(result, table[:2] + 1))
    assert [text.get_text() for text in ax.texts if text.get_text()] == ["s1", "s3"]
    assert_allclose(ax.collections[-1].get_offsets(), bigpca.project(result, table[:2] + 1)[:, :2])
    assert len(plot.loadings(bigpca.pca(pd.DataFrame(rng.normal(size=(9, 50)), columns=range(400, 500, 2)))).lines) == 2
    assert "2 components" in plot.outliers(bigpca.pca(table), table).get_xlabel()
    assert (
        "Observation" not in plot.scores(result.swap_dims(observation="dose").dropna("dose"), 1, names=2).get_xlabel()
    )


def test_the_default_components_are_those_that_the_result_has(result):
    later, single = result.sel(component=[3, 4]), result.sel(component=2)
    assert_allclose(plot.scores(later).collections[0].get_offsets(), later.scores)
    assert all(draw(later).get_xlabel().startswith("PC3") for draw in (plot.biplot, plot.correlation_circle))
    assert_allclose(plot.scores(single).collections[0].get_offsets()[:, 1], single.scores)
    assert plot.loadings(single).get_xlabel().startswith("Loading on PC2")
    with pytest.raises(BigPCAError, match="needs two components"):
        plot.biplot(single)


def test_flagged_observations_can_be_named(result, table):
    found = analysis.outliers(result, table, n_components=2)
    for names, count in (
        (found.t2_flagged, 1),
        (found.t2_flag, 1),
        (table.index[5:8], 3),
        (found.t2 < 0, 0),
        ([], 0),
    ):
        assert sum(bool(text.get_text()) for text in plot.scores(result, names=names).texts) == count


@pytest.mark.parametrize("grids", [1, 2])
def test_each_of_several_variables_has_its_map(grids, rng):
    sst = xr.DataArray(rng.normal(size=(30, 3, 4)), {"lat": [0, 10, 20], "lon": [1, 2, 3, 4]}, ("time", "lat", "lon"))
    wind = sst.copy(data=rng.normal(size=sst.shape))
    wind[:, 1, 2] *= 50
    data = xr.Dataset({"sst": sst, "wind": wind if grids == 1 else wind.rename(lat="y", lon="z")})
    result = bigpca.pca(data, 2)
    for name, expected in bigpca.on_grids(analysis.loadings(result).sel(component=2)).items():
        assert_allclose(plot.loadings(result, 2, variable=name).collections[0].get_array(), expected)
    data["wind"][0, 1, 2] = 1000
    driver = analysis.outliers(result, data).t2_drivers[0, 0].item()
    assert driver == ("variable=wind, lat=10, lon=3" if grids == 1 else "variable=wind, y=10, z=3")
    with pytest.raises(BigPCAError, match="one of 'sst', 'wind'"):
        plot.loadings(result, variable=None if grids == 1 else "rain")


def test_loadings_along_dates_are_a_curve(rng):
    result = bigpca.pca(pd.DataFrame(rng.normal(size=(9, 50)), columns=pd.date_range("2001", periods=50, freq="12h")))
    assert_allclose(plot.loadings(result).lines[1].get_ydata(), analysis.loadings(result)[0])
    names = {label.get_text() for label in plot.loadings(result, n_features=50).get_yticklabels()}
    assert {"2001-01-01", "2001-01-01 12:00:00"} < names


def test_a_variable_with_levels_beside_another(rng):
    wind = xr.DataArray(rng.normal(size=(30, 2, 3, 4)), {"level": [500, 850]}, ("time", "level", "y", "x"))
    result = bigpca.pca(xr.Dataset({"wind": wind, "rain": (("time", "site"), rng.normal(size=(30, 2)))}), 2)
    with pytest.raises(BigPCAError, match=r"isel\(feature=result.feature_level == "):
        plot.loadings(result, variable="wind")
    drawn = plot.loadings(result.isel(feature=result.feature_level == 850), variable="wind").collections[0].get_array()
    assert_allclose(drawn, analysis.loadings(result).values[0, 12:24].reshape(3, 4))
    named = result.assign_coords(code=("feature", [f"c{i}" for i in range(26)])).swap_dims(feature="code")
    assert {label.get_text() for label in plot.loadings(named, variable="rain").get_yticklabels()} == {"c24", "c25"}
