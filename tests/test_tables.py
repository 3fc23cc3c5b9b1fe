"""Tables as people save them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bigpca
from tests.oracle import assert_pca

CLEAN = "name,a,b,c\nAnn Lee,1.5,2,3\nNA,4,5.25,7\n007,7,1,-2e-1\nD,0,3,3\n"
VALUES = np.array([[1.5, 2, 3], [4, 5.25, 7], [7, 1, -0.2], [0, 3, 3]])
SAVINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned": CLEAN.replace("Ann Lee", '"Ann Lee"').replace(",", "   "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Results of 2020, run 3\n\n" + CLEAN,
    "padded title": "Results,,,\n,,,\n" + CLEAN,
    "comment": "# made by a, b, c, d\n" + CLEAN,
    "empty rows": CLEAN.replace("\nNA", "\n\n,,,\nNA") + ",,,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "empty corner": CLEAN.replace("name", '""'),
    "R's short header": CLEAN.replace("name,", ""),
}


@pytest.fixture
def fit(tmp_path):
    def run(text, **options):
        (tmp_path / "table.CSV").write_bytes(text.encode())
        return bigpca.pca(tmp_path / "table.CSV", **options)

    return run


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_saving_gives_the_clean_result(saving, fit):
    result = fit(SAVINGS[saving])
    assert result.observation.values.tolist() == ["Ann Lee", "NA", "007", "D"]
    assert result.feature.values.tolist() == ["a", "b", "c"]
    assert_pca(result, VALUES)


@pytest.mark.parametrize(
    ("text", "features", "center"),
    [
        ("1,7\n3,5\n5,9\n", [0, 1], [3, 7]),
        ("1,5;7\n2,5;5\n", [0, 1], [2, 6]),
        ("a,b\n1,7\n3,5\n", ["a", "b"], [2, 6]),
        ("a\n1\n3\n", ["a"], [2]),
        ("0,1\n" + "1.5,7.5\n2.5,4.5\n" * 3, ["0", "1"], [2, 6]),
        ("# a,b\n1,7\n3,5\n", ["a", "b"], [2, 6]),
        ("# a b\n1 7\n3 5\n", ["a", "b"], [2, 6]),
        ("country,2019,2020\nx,1,7\ny,3,5\n", ["2019", "2020"], [2, 6]),
        ("h,m\n09,05\n11,07\n", ["h", "m"], [10, 6]),
        ("# simulated data\n1 7 2\n3 5 0\n", [0, 1, 2], [2, 6, 1]),
        ("patient,a\n17,1\n5,3\n", ["a"], [2]),
        ("ill,a\nTRUE,1\nFALSE,3\n", ["ill", "a"], [0.5, 2]),
        (",10,30\nx,1,7\ny,3,5\n", ["10", "30"], [2, 6]),
        ("gene_id,a,b\n7157,1,7\n4609,3,5\n", ["a", "b"], [2, 6]),
        (",a,b\n0,1,7\n1,3,5\n", ["a", "b"], [2, 6]),
        ("400.5,401,401.5\n" + "1,7,1\n3,5,1\n" * 3, ["400.5", "401", "401.5"], [2, 6, 1]),
        ("x,a\nu,1\nv,3\n", ["a"], [2]),
    ],
)
def test_headers_and_row_names_are_told_from_values(text, features, center, fit):
    result = fit(text)
    assert result.feature.values.tolist() == features
    assert_allclose(result.center, center)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("5.25", "5.2x"), "'b' has '5.2x' in row 'NA'"),
        (CLEAN.replace("5.25", ""), "1 missing.*observation NA, feature b"),
        (CLEAN + "E,1,2\n", "1 missing"),
        (CLEAN + "E,1,2,3\n" * 300 + "F,1,2,3,4\n", "one cell for each column"),
        ("x,1,9\ny,3,5\nz,4,4\n", "header or the first observation"),
        ("n\ta\nx\t1,234\ny\t12\n", "decimals or thousands"),
        ("n;a\nx;1.234\ny;12\n", "decimals or thousands"),
        ("a,b\n", "no numbers"),
        ("1,2,?\n3,4,1\n5,6,9\n", "header or the first observation"),
        ("7157,4609,1956\n" + "1,7,1\n3,5,1\n" * 3, "header or the first observation"),
        ("0,1,2\n1,7,1\n3,5,1\n", "header or the first observation"),
        (",1.5\n2.5,3\n4,1\n", "1 missing"),
        (CLEAN + "E,1,2,3,4\n", "line 6 has more cells"),
    ],
)
@pytest.mark.filterwarnings("ignore::bigpca.BigPCAWarning")
def test_doubt_is_an_error(text, message, fit):
    with pytest.raises(bigpca.BigPCAError, match=message):
        fit(text)


def test_options_settle_doubts(fit):
    assert_allclose(fit("x,1,9\ny,3,5\n", header=False).center, [2, 7])
    assert_allclose(fit("x,1,9\ny,3,5\nz,5,5\n", header=True).center, [4, 5])
    assert fit("7,9\n3,5\n", row_names=True, header=False).observation.values.tolist() == ["7", "3"]
    years = "year,a\n" + "".join(f"{1990 + i},{i % 2}\n" for i in range(10))
    with pytest.warns(bigpca.BigPCAWarning, match="'year'.*row_names=False"):
        assert fit(years).feature.values.tolist() == ["a"]
    assert fit(years, row_names=False).feature.values.tolist() == ["year", "a"]


def test_text_above_text_is_no_header(fit):
    assert_allclose(fit("5,3,setosa\n4,1,setosa\n6,2,virginica\n", features=[0, 1]).center, [5, 2])


def test_a_row_of_totals_is_left_out(fit):
    with pytest.warns(bigpca.BigPCAWarning, match="'Total', is the sum"):
        assert_pca(fit(CLEAN + "Total,12.5,11.25,12.8\n"), VALUES)
    assert fit(CLEAN + "Total,1,2,3\n").attrs["n_observations"] == 5


def test_repeated_names_are_made_unique(fit):
    with pytest.warns(bigpca.BigPCAWarning, match="'x'"):
        result = fit("n,a\nx,1\nx,2\nx-1,4\n")
    assert result.observation.values.tolist() == ["x", "x-2", "x-1"]


def test_a_table_larger_than_the_budget(fit):
    text = "a,b,c,d,e,f,g,h\n" + "1,2,3,4,5,6,7,9\n3,5,1,1,2,8,3,4\n" * 200_000
    assert fit(text, n_components=1, memory="20MB", scores=False).attrs["n_observations"] == 400_000


def test_totals_beside_a_rate(fit):
    with pytest.warns(bigpca.BigPCAWarning, match="'Total', is the sum"):
        assert fit("n,a,b,rate\nx,1,2,.5\ny,3,5,.6\nz,4,4,1\nTotal,8,11,.73\n").attrs["n_observations"] == 3


def test_a_row_of_gaps_is_no_empty_row(fit):
    text = "a,b\n1,2\nNA,NA\n,\n3,5\n2,5\n"
    assert_pca(fit(text, missing="mean"), np.array([[1, 2], [2, 4], [3, 5], [2, 5.0]]))


@pytest.mark.parametrize(
    ("text", "message"),
    [("a  b  c\n1  2  3\n4     7\n2  2  9\n3  1  1\n", "lacks a cell"), ("a,b,c\n1,2,-\n3,5,-\n4,1,-\n2,2,7\n", "'-'")],
)
def test_unclear_gaps_are_refused(text, message, fit):
    with pytest.raises(bigpca.BigPCAError, match=message):
        fit(text, missing="mean")


def test_weights_from_a_column(fit):
    result = fit("n,a,w,b\nx,1,2,2\ny,3,1,5\nz,4,1,1\n", weights="w", ddof=0, scores=False)
    assert result.center.to_series().to_dict() == pytest.approx({"a": 2.25, "b": 2.5})
