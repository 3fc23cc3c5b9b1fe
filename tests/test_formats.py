"""Long, compressed and annotated tables; workbooks and Parquet; and the formats of expression and genotypes."""

import gc
import gzip

import dask
import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from numpy.testing import assert_allclose

import bigpca
from bigpca import BigPCAError, BigPCAWarning
from bigpca.sources import csv_files
from tests.oracle import assert_pca, counts
from tests.test_survival import workers

NAMES = ["007", "NA", "SEPT2", 'a "b", c\nd']


@pytest.fixture
def table(rng):
    numbers = pd.DataFrame(rng.normal(size=(400, 4)).round(6), [*NAMES, *(f"s{i}" for i in range(396))], list("abcd"))
    return numbers.assign(site=["north", "south", "x;y", "e f"] * 100, flag=numbers.a > 0)[
        ["a", "site", *"bcd", "flag"]
    ]


@pytest.fixture(params=[False, True], ids=["whole", "in blocks"])
def blocks(request, monkeypatch, tmp_path):
    """Gives the temporary folder."""
    if request.param:
        monkeypatch.setattr(csv_files, "_LARGEST_BLOCK", 700)
    (folder := tmp_path / "scratch").mkdir()
    with dask.config.set({"temporary-directory": str(folder)}):
        yield folder


def check(result, table):
    assert_pca(result, table.drop(columns="site"))
    assert (
        result.observation.values.tolist() == table.index.tolist()
        and result.site.values.tolist() == table.site.tolist()
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("x.csv", {}),
        ("x.csv.gz", {"sep": ";", "decimal": ","}),
        ("X.TSV.BZ2", {"sep": "\t", "lineterminator": "\r\n", "compression": "bz2"}),
        ("x.txt.xz", {"sep": " ", "index_label": False}),
        ("x.csv.zst", {"quoting": 1, "encoding": "utf-8-sig"}),
        ("x.csv.zip", {"lineterminator": "\r", "quoting": 2}),
    ],
)
def test_text_tables(name, options, table, blocks, tmp_path):
    table.to_csv(tmp_path / name, **options)
    check(bigpca.pca(tmp_path / name), table)
    gc.collect()
    assert not list(blocks.iterdir())


@pytest.mark.parametrize("row", [5, 390])
@pytest.mark.parametrize("cell", ["oops", "1.2.3", "12%"])
def test_one_bad_cell_is_pointed_at(row, cell, table, blocks, tmp_path):
    table = table.astype({"c": object})
    table.iloc[row, 3] = cell
    table.to_csv(tmp_path / "x.csv")
    for data in (tmp_path / "x.csv", table):
        with pytest.raises(BigPCAError, match=f"'c' has '{cell}' in row 's{row - 4}'"):
            bigpca.pca(data)
        assert bigpca.pca(data, features=["a", "b"]).sizes["feature"] == 2


@pytest.mark.parametrize("form", ["{:.1f}%", "${:.2f}", "{:,.0f}", "{:.1f} kg", "<{:.2f}"])
def test_dressed_numbers_are_not_taken_for_annotations(form, table):
    with pytest.raises(BigPCAError, match="'b' has"):
        bigpca.pca(table.assign(b=(table.b.abs() * 9999 + 1000).map(form.format)))
    assert "b" in bigpca.pca(table.assign(b=pd.date_range("2001", periods=400).strftime("%d.%m.%Y"))).coords


def test_late_surprises(table, blocks, tmp_path):
    """A column that is empty at first, blank rows, and a row of totals."""
    table = table[4:].assign(note=[None] * 395 + ["last"], late=[None] * 300 + [1.5] * 48 + [2.5] * 48)
    total = table[[*"abcd", "late"]].sum().to_frame("Total").T
    (path := tmp_path / "x.csv").write_text(
        pd.concat([table, total]).drop(columns="flag").to_csv().replace("\ns200", "\n,,,\n\ns200")
    )
    with pytest.warns(BigPCAWarning, match="'Total'"):
        result = bigpca.pca(path, missing="mean")
    assert_pca(result, table[[*"abcd", "late"]].astype(float).fillna(2))
    assert result.note[-1] == "last"


@pytest.mark.parametrize("row", range(300, 316))
def test_a_long_row_is_never_cut(row, table, blocks, tmp_path):
    (path := tmp_path / "x.csv").write_text(table[4:].to_csv().replace(f"\ns{row},", f"\ns{row},1,"))
    with pytest.raises(BigPCAError, match=f"line {row + 2},"):
        bigpca.pca(path)


def test_workbooks(table, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "x.xlsx") as book:
        pd.DataFrame([["Results of 2026"]]).to_excel(book, sheet_name="values", header=False, index=False)
        table.to_excel(book, sheet_name="values", startrow=2, startcol=1)
        table[:9].to_excel(book, sheet_name="pilot")
    check(bigpca.pca(path, array="values"), table)
    with pytest.raises(BigPCAError, match="sheets 'values', 'pilot'"):
        bigpca.pca(path)
    table[["site"]][::-1].to_excel(tmp_path / "sheet.xlsx")
    table[["site"]][::-1].to_csv(tmp_path / "sheet.csv.gz")
    for sheet in ("sheet.xlsx", "sheet.csv.gz"):
        check(bigpca.pca(table.drop(columns="site"), metadata=tmp_path / sheet), table)


@pytest.mark.parametrize("rows", [30, 1000])
@pytest.mark.parametrize("indexed", [False, True])
def test_parquet(rows, indexed, table, tiny_tiles, tmp_path):
    (table if indexed else table.reset_index()).to_parquet(path := tmp_path / "x.parquet", row_group_size=rows)
    check(bigpca.pca(path), table)
    assert_pca(bigpca.pca(path, transpose=True), table.drop(columns="site").T)


def test_staged_tables_and_parquet_on_a_cluster(table, blocks, tmp_path):
    table.to_csv(tmp_path / "x.csv")
    table.to_parquet(tmp_path / "x.parquet", row_group_size=50)
    with workers():
        for name in ("x.csv", "x.parquet"):
            check(bigpca.pca(tmp_path / name), table)


X = counts(4, 40).T
BODY = ["\t".join(map(str, row)) for row in X]
GCT = ["#1.3", "40\t4\t2\t1", "id\tsymbol\tlength\tw\tx\ty\tz", "dose\tna\tna\t1\t2\t3\t4"]
GCT += [f'{i}\t5" end\t{1000 + i}\t{row}' for i, row in enumerate(BODY)]
GEO = ['!Series_title\t"T"', "", '!Sample_characteristics_ch1\t"dose: 1"\t"dose: 2"\t"sex: F"\t"dose: 4"']
GEO += [
    '!Sample_characteristics_ch1\t""\t""\t"dose: 3"\t""',
    "!series_matrix_table_begin",
    '"ID_REF"\t"w"\t"x"\t"y"\t"z"',
]
GEO += [*(f"{i}\t{row}" for i, row in enumerate(BODY)), "!series_matrix_table_end"]
COUNTED = ["# Program:featureCounts", "Geneid\tChr\tStart\tEnd\tStrand\tLength\tw\tx\ty\tz"]
COUNTED += [f"{i}\t1\t5\t9\t+\t{1000 + i}\t{row}" for i, row in enumerate(BODY)]


@pytest.mark.parametrize("lines", [GCT, GEO, COUNTED, COUNTED[1:]], ids=["gct", "geo", "counted", "untitled"])
def test_expression_formats_turn_themselves(lines, blocks, tmp_path):
    (path := tmp_path / "x.txt.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    assert_pca(result := bigpca.pca(path), X.T)
    assert result.observation.values.tolist() == list("wxyz") and result.feature[7] == "7"
    assert lines is GEO or result["length" if lines is GCT else "Length"][7] == 1007
    assert lines not in (GCT, GEO) or result.dose.values.tolist() == [1, 2, 3, 4]
    assert_allclose(bigpca.project(result, path), bigpca.pca(path, transpose=True).scores, atol=1e-12)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (GCT[:-1], "promises 40 rows"),
        (["#1.2", "x", *GCT[2:]], "second line"),
        (["#1.2", *GCT[2:]], "second line"),
        (["#1.2", "40\t4", *GCT[2:]], "promises 4 samples"),
        (GEO[:-1], "cut short"),
        (GEO[:3], "has no table"),
        ([*GEO[:6], GEO[-1]], "no rows of values"),
    ],
)
def test_damaged_expression_files(lines, message, tmp_path):
    (path := tmp_path / "x.txt").write_text("\n".join(lines))
    with pytest.raises(BigPCAError, match=message):
        bigpca.pca(path)


@pytest.mark.parametrize("shape", [(30, 90), (5000, 11)])
def test_plink(shape, rng, tiny_tiles, run, tmp_path):
    calls = rng.binomial(2, rng.uniform(0.3, 0.7, shape[1]), shape).astype(float)
    calls[rng.random(shape) < 0.05] = np.nan
    to_bed(tmp_path / "x.bed", calls)
    run("fit x.bed --scale binomial --missing mean -k 5 -o pcs.zarr")
    result, mean = bigpca.open_result("pcs.zarr"), np.nanmean(calls, axis=0)
    assert_pca(result.load(), np.nan_to_num((calls - mean) / np.sqrt(mean * (1 - mean / 2))), 1e-6, 1e-7)
    assert_allclose(bigpca.project(result, "x.bed"), result.scores, atol=1e-4)
    (tmp_path / "x.bed").write_bytes((tmp_path / "x.bed").read_bytes()[:-1])
    assert "Copy all three files again" in run("fit x.bed", 2).err


def test_matrix_market_with_an_odd_ending(tmp_path):
    text = b"%%MatrixMarket matrix coordinate integer general\n3 2 2\n1 1 4\n2 2 1"
    (path := tmp_path / "x.mtx").write_bytes(text + b" ")
    assert_pca(bigpca.pca(path), np.array([[4.0, 0], [0, 1], [0, 0]]))
    path.write_bytes(text + b"\0\0\n")
    with pytest.raises(bigpca.BigPCAError, match="zero bytes"):
        bigpca.pca(path)


def test_a_ragged_sample_sheet(tmp_path):
    (sheet := tmp_path / "sheet.tsv").write_text("x\t\nb\t34\tc\t\t1\t21\t\n\t5\n")
    with pytest.raises(bigpca.BigPCAError, match="no row for 1 observation"):
        bigpca.pca(pd.DataFrame(np.eye(2), ["a", "b"]), metadata=sheet)


@pytest.mark.parametrize("start", ["general\n0 2", "symmetric\n2 3"])
def test_matrix_market_of_an_impossible_shape(start, tmp_path):
    (path := tmp_path / "x.mtx").write_text(f"%%MatrixMarket matrix array real {start}\n1\n2\n3\n4\n5\n6\n")
    with pytest.raises(bigpca.BigPCAError, match="Give a general one"):
        bigpca.pca(path)


def test_labels_that_are_numbers_are_not_fitted(tmp_path):
    table = pd.DataFrame({"a": [1.0, 3, 4], "b": [2.0, 5, 1]})
    table.assign(plate=pd.Categorical([1, 2, 1])).to_parquet(tmp_path / "x.parquet")
    assert_pca(bigpca.pca(tmp_path / "x.parquet"), table.values)
    table.set_index([["x", "y", "z"], [1, 2, 1]]).to_csv(tmp_path / "x.csv")
    with pytest.raises(bigpca.BigPCAError, match="first two columns"):
        bigpca.pca(tmp_path / "x.csv")
