"""The report, as a file and in headless Chromium."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot

import bigpca
from bigpca import BigPCAError, analysis

NAMES = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror=window.ran=1>",
    "=SUM(A1)",
    "%{x} &amp; $a$",
    "細胞",
]


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a page offline, and afterwards requires that it asked for nothing and met no error."""
    page, trouble = browser.new_context(offline=True).new_page(), []
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    yield lambda path: page.goto(path.as_uri()) and page.wait_for_selector("#plot .main-svg") and page
    page.context.close()
    assert not trouble


@pytest.fixture
def table(rng):
    values = rng.normal(size=(60, 5)) * [9, 5, 3, 1, 1]
    values[:2] += 30 * np.eye(5)[[0, 4]]
    return pd.DataFrame(values, [*NAMES, *(f"s{i}" for i in range(55))], NAMES)


def traces(page):
    return page.evaluate("document.getElementById('plot').data")


def test_the_score_plot_is_interactive_and_names_stay_text(table, visit, tmp_path):
    sheet = pd.DataFrame({NAMES[1]: NAMES * 12, "dose": table.iloc[:, 2].mask(table.index == "s0")}, table.index)
    result = bigpca.pca(table, metadata=sheet)
    page = visit(bigpca.report(result, tmp_path / "page.html", table, title=NAMES[0]))
    assert page.title() == page.inner_text("h1") == NAMES[0]
    assert all(name in page.inner_text("#features") for name in NAMES) and NAMES[1] in page.inner_text("#outliers")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0) && document.images.length") == 9

    page.select_option("#color", label=NAMES[1])
    assert sorted(page.locator(".legendtext").all_text_contents()) == sorted(NAMES)
    page.select_option("#color", label="dose")
    assert [len(trace["x"]) for trace in traces(page)] == [1, 59]
    page.select_option("#color", label="None")
    page.select_option("#y", index=2)
    (drawn,) = traces(page)
    np.testing.assert_allclose(np.sort(drawn["y"]), np.sort(result.scores[:, 2]), atol=1e-3)
    assert page.text_content(".ytitle").startswith("PC3 (")

    box = page.locator(".point").nth(int(np.argmax(drawn["x"]))).bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    assert page.text_content(".hovertext") == NAMES[0]
    assert page.evaluate("window.ran") is None and not pyplot.get_fignums()


def test_a_large_result_with_long_names_stays_under_10_mb(rng, visit, tmp_path):
    n = 100_000
    notes = {f"note{i}": ("observation", rng.normal(size=n)) for i in range(30)}
    names = np.char.add("<細>" * 40, np.arange(n).astype(str)).astype(object)
    result = bigpca.pca(rng.normal(size=(n, 20))).assign_coords(observation=names, **notes)
    path = bigpca.report(result.chunk(observation=30_000), tmp_path / "page.html")
    data = json.loads(re.search('id="data">(.*?)</script>', path.read_text("utf-8"))[1])
    rows = [int(name.rpartition(">")[2]) for name in data["names"]]
    assert path.stat().st_size < 10**7 and len(rows) > 1000 and max(rows) > 0.99 * n
    np.testing.assert_allclose(data["scores"][3], result.scores[rows, 3], atol=1e-3)
    assert sum(len(trace["x"]) for trace in traces(visit(path))) == len(rows)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: bigpca.pca(x, 1),
        lambda x: bigpca.pca(x[:2]),
        lambda x: bigpca.pca(x[:, :1]),
        lambda x: bigpca.pca(x, center=False, scale=True),
        lambda x: bigpca.pca(x, 3, scores=False),
        lambda x: bigpca.pca(x).sel(component=[2, 4]),
        lambda x: bigpca.pca(x).isel(feature=slice(3)),
        lambda x: bigpca.pca(xr.DataArray(x.reshape(-1, 2, 2, 2))),
        lambda x: bigpca.pca(pd.DataFrame(x, pd.MultiIndex.from_product([list("abcde"), range(6)]))),
        lambda x: bigpca.from_covariance(np.cov(x.T)),
        lambda x: analysis.rotate(bigpca.pca(x, 3), "promax"),
        lambda x: analysis.regress(bigpca.pca(x, 3), x[:, 0]),
    ],
)
def test_every_kind_of_result_has_a_report(make, rng, tmp_path):
    result = make(rng.normal(size=(30, 8)))
    text = bigpca.report(result, tmp_path / "page.html").read_text("utf-8")
    assert f"{float(result.explained_variance_ratio[0]):.2%}" in text and ('id="plot"' in text) == ("scores" in result)


def test_nothing_is_replaced_unasked(table, tmp_path):
    result, page = bigpca.pca(table), tmp_path / "page.html"
    page.write_text("mine")
    for out, data, message in ((page, None, "overwrite=True"), (tmp_path / "x.csv", None, r"\.html")):
        with pytest.raises(BigPCAError, match=message):
            bigpca.report(result, out, data)
    with pytest.raises(BigPCAError, match="missing"):
        bigpca.report(result, page, table.mask(table > 30), overwrite=True)
    assert page.read_text() == "mine" and len(list(tmp_path.iterdir())) == 1


def test_from_the_command_line(run, table, tmp_path):
    table.abs().T.to_csv(tmp_path / "x.csv")
    run("fit --report x.csv --transpose --min-counts 9 -o pcs.zarr")
    assert "Outliers" in (tmp_path / "pcs.html").read_text("utf-8")
    assert "--overwrite" in run("report pcs.zarr", 2).err
    assert (
        "--overwrite" in run("fit x.csv -o other.zarr --report pcs.html", 2).err
        and not (tmp_path / "other.zarr").exists()
    )
    assert "would change" in run("report pcs.zarr -o pcs.zarr/page.html", 2).err
    run("report pcs.zarr/ --overwrite")
    assert "Outliers" not in (tmp_path / "pcs.html").read_text("utf-8")
    run("report pcs.zarr --data x.csv -o more.html")
    assert "Outliers" in (tmp_path / "more.html").read_text("utf-8")
    assert "Wrote report.html" in run("fit x.csv --transpose --report").out


def test_a_subset_with_a_sheet_added_afterwards(table, visit, tmp_path):
    sheet = pd.DataFrame({"taken": pd.date_range("2020", periods=60, freq="min")}, table.index)[20:]
    part = bigpca.pca(table).isel(observation=slice(20, None))
    page = visit(bigpca.report(part, tmp_path / "page.html", table[20:], metadata=sheet))
    assert "40 of 60 fitted" in page.inner_text("header") and "of 40 observations" in page.inner_text("#outliers")
    assert "taken: 2020-01-01 00:20:00" in "".join(traces(page)[0]["text"])


@pytest.mark.parametrize("dims", [("time", "lat", "lon"), ("time", "y", "x")], ids=["one grid", "two"])
def test_each_of_several_variables_has_its_maps(dims, rng, tmp_path):
    sst, wind = rng.normal(size=(2, 30, 3, 4))
    result = bigpca.pca(xr.Dataset({"sst": (("time", "lat", "lon"), sst), "wind": (dims, 9 * wind)}), 3)
    text = bigpca.report(result, tmp_path / "page.html").read_text("utf-8")
    assert all(f"Loadings of {name} on PC{number}." in text for name in ("sst", "wind") for number in (1, 2))
    assert f"variable=wind, {dims[1]}=" in text


def test_a_single_component_lies_along_the_observations(table, visit, tmp_path):
    result = bigpca.pca(table, 1)
    (drawn,) = traces(visit(bigpca.report(result, tmp_path / "page.html")))
    np.testing.assert_allclose(drawn["y"], result.scores.values[drawn["x"], 0], atol=1e-3)
