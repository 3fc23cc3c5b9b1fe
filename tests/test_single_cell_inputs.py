"""AnnData, 10x files, lists of inputs, sample sheets, and writing a result back into AnnData."""

import gzip
import warnings

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy
import scipy.io
import scipy.sparse as sp
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigpca
from bigpca import BigPCAError, BigPCAWarning
from bigpca.errors import BudgetError
from bigpca.sources import market_entries
from bigpca.steps import FilterCells, Log1p, Normalize, RegressOut, TopVariable
from tests.oracle import assert_pca, counts


@pytest.fixture
def adata():
    x = counts(45, 20)
    obs = {
        "type": pd.Categorical(["T", "B", None] * 15, ["T", "B"], ordered=True),
        "plate": pd.Categorical([1, 2, 3] * 15),
        "reads": pd.array([5, None, 7] * 15, "Int64"),
        "total_counts": x.sum(axis=1),
        "passed": np.arange(45) > 4,
    }
    var = {"total_counts": x.sum(axis=0), "passed": np.arange(20) > 1}
    data = anndata.AnnData(
        sp.csr_matrix(x),
        pd.DataFrame(obs, [f"c{i}" for i in range(45)]),
        pd.DataFrame(var, [f"g{j}" for j in range(20)]),
    )
    data.raw = data.copy()
    data = data[:, :15].copy()
    data.layers["dense"], data.layers["columns"] = x[:, :15] ** 2, sp.csc_matrix(np.sqrt(x[:, :15]))
    data.obsm["embedding"] = x[:, 3:9].copy()
    return data


def held_as(form, adata, folder):
    path = folder / ("x.zarr" if form in ("zarr", "lazy") else "x.h5ad")
    if path.suffix == ".zarr":
        adata.write_zarr(path)
    else:
        adata.write_h5ad(path, compression="gzip" if form == "gzip" else None)
    if form == "lazy":
        return anndata.experimental.read_lazy(path)
    return {"object": adata, "view": adata[np.arange(45)]}.get(
        form, anndata.read_h5ad(path, "r") if form == "backed" else path
    )


@pytest.mark.parametrize("form", ["object", "view", "h5ad", "gzip", "zarr", "backed", "lazy"])
@pytest.mark.parametrize("array", [None, "dense", "layers/columns", "raw", "obsm/embedding"])
def test_every_form_of_anndata(form, array, adata, tmp_path):
    result = bigpca.pca(held_as(form, adata, tmp_path), 3, array=array)
    matrices = {
        None: adata.X,
        "dense": adata.layers["dense"],
        "raw": adata.raw.X,
        "obsm/embedding": adata.obsm["embedding"],
    }
    assert_pca(result, sp.csr_array(matrices.get(array, adata.layers["columns"])).toarray())
    assert list(result.observation) == list(adata.obs_names)
    assert result.type.attrs["categories"] == ["T", "B"] and result.type.isnull().sum() == 15
    assert_array_equal(result.reads[:3], [5, np.nan, 7])
    if array != "obsm/embedding":
        assert_array_equal(result.total_counts_, (adata.raw if array == "raw" else adata).var.total_counts)


def test_annotations_select_and_survive_every_writer(adata, tmp_path):
    result = bigpca.pca(adata, 3, observations="passed", features="passed")
    assert_pca(result, adata.X.toarray()[5:, 2:])
    bigpca.save(result, tmp_path / "pcs.zarr")
    xr.testing.assert_identical(bigpca.open_result(tmp_path / "pcs.zarr").load(), result)
    result.to_netcdf(tmp_path / "pcs.nc")
    assert list(result.scores.groupby("type").mean().type) == ["B", "T"]
    # Numbered categories are batches, not a slope.
    assert bigpca.pca(adata, 3, steps=[RegressOut("plate")]).step1_coefficients.shape == (2, 15)


def test_an_array_that_is_not_there(adata, tmp_path):
    for data in (adata, held_as("h5ad", adata, tmp_path)):
        with pytest.raises(BigPCAError, match=r"no array 'counts'.*'dense'.*'raw'"):
            bigpca.pca(data, array="counts")
    adata.X = None
    with pytest.raises(BigPCAError, match="no matrix X"):
        bigpca.pca(held_as("zarr", adata, tmp_path))


def write_ranger(folder, x, kinds, prefix=""):
    folder.mkdir(exist_ok=True)
    with gzip.open(folder / f"{prefix}matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, sp.coo_array(x.T.astype(int)))
    names, barcodes = ["NA", "007", *(f"g{j}" for j in range(2, len(kinds)))], [f"AC{i}-1" for i in range(len(x))]
    ids = [f"ENSG{j}" for j in range(len(kinds))]
    pd.DataFrame({0: ids, 1: names, 2: kinds}).to_csv(
        folder / f"{prefix}features.tsv.gz", sep="\t", header=False, index=False
    )
    (folder / f"{prefix}barcodes.tsv").write_text("\n".join(barcodes) + "\n\n")
    with h5py.File(folder / "x.h5", "w") as file:
        matrix = sp.csr_array(x.astype("i4"))
        members = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "shape": x.shape[::-1]}
        texts = {"barcodes": barcodes, "features/id": ids, "features/name": names, "features/feature_type": kinds}
        for name, values in (members | {name: np.array(text, "S") for name, text in texts.items()}).items():
            file[f"matrix/{name}"] = values


@pytest.mark.parametrize("name", ["", "GSM1_matrix.mtx.gz", "x.h5"])
def test_10x_uses_the_genes_unless_told_otherwise(name, tmp_path):
    x = counts(14, 14) + np.eye(14)
    write_ranger(tmp_path / "run", x, ["Gene Expression"] * 10 + ["Antibody Capture"] * 4, "GSM1_")
    path = tmp_path / "run" / name
    with pytest.warns(BigPCAWarning, match="not its 4 features of type 'Antibody Capture'"):
        result = bigpca.pca(path, 2)
    assert_pca(result, x[:, :10])
    assert (list(result.feature[:2]), result.gene_ids[3], result.observation[1]) == (["NA", "007"], "ENSG3", "AC1-1")
    assert_pca(bigpca.pca(path, 2, array="Antibody Capture"), x[:, 10:])
    with pytest.raises(BigPCAError, match="right way round already"):
        bigpca.pca(path, 2, array="Gene Expression", transpose=True)


@pytest.fixture
def small_blocks(monkeypatch):
    """Every Matrix Market file is too large to be parsed whole at ease."""
    for name, value in {"_BLOCK": 64, "_PER_ENTRY": 10**6}.items():
        monkeypatch.setattr(market_entries, name, value)


@pytest.mark.parametrize("order", ["csr", "csc"])
@pytest.mark.parametrize("field", ["integer", "real", "pattern"])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b" \n\n    \n"])
def test_a_large_matrix_market_file_goes_through_the_disk(order, field, ending, small_blocks, tmp_path):
    x = counts(40, 25) * (np.arange(40) % 7 > 0)[:, None]
    x = {"integer": x.astype(int), "real": x / 8, "pattern": (x > 0) * 1.0}[field]
    scipy.io.mmwrite(path := tmp_path / "x.mtx", sp.coo_array(x).asformat(order), "two\nlines", field)
    banner, *comments, body = path.read_bytes().split(b"\n", 3)
    path.write_bytes(b"\n".join([banner, *comments, body.replace(b"\n", ending).rstrip()]))
    assert_pca(bigpca.pca(path, 3, memory="100MB"), x)


def test_a_large_10x_folder_keeps_its_names_and_is_checked(small_blocks, tmp_path):
    write_ranger(tmp_path, x := counts(40, 25), ["Gene Expression"] * 25)
    assert_pca(result := bigpca.pca(tmp_path, 3, memory="100MB"), x)
    assert (result.observation[39], result.feature[24]) == ("AC39-1", "g24")
    lines = gzip.decompress((path := tmp_path / "matrix.mtx.gz").read_bytes()).splitlines(True)
    for changed, message in [
        (lines[:-2], f"has {np.count_nonzero(x) - 2} entries, and its header promises"),
        ([*lines[:-1], b"26 1 1\n"], "out of bounds"),
        ([*lines[:3], lines[-1], *lines[3:-1]], "parsed whole.*in the order of its rows"),
    ]:
        path.write_bytes(gzip.compress(b"".join(changed)))
        with pytest.raises(BigPCAError, match=message):
            bigpca.pca(tmp_path, 3, memory="100MB")
    assert_pca(bigpca.pca(tmp_path, 3, memory=2 * 10**6 * np.count_nonzero(x)), x)


@pytest.mark.parametrize("memory", ["100MB", "10GB"], ids=["streamed", "whole"])
def test_integers_in_the_notation_of_r(memory, small_blocks, tmp_path):
    (path := tmp_path / "x.mtx").write_text(
        "%%MatrixMarket matrix coordinate integer general\n2 2 40\n1 1 1e+05\n" + "2 2 1\n" * 39
    )
    assert list(bigpca.pca(path, 1, memory=memory).center) == [50_000, 19.5]


def test_many_matrix_market_files_share_one_budget(tmp_path):
    scipy.io.mmwrite(path := tmp_path / "x.mtx", sp.csr_array(x := counts(1500, 200).astype(int)))
    result = bigpca.pca(dict.fromkeys(range(40), path), 2, ddof=0, memory="150MB")
    assert_allclose(result.explained_variance, np.linalg.eigvalsh(np.cov(x.T, ddof=0))[::-1][:2], rtol=1e-6)


def test_bad_10x_folders(tmp_path):
    write_ranger(tmp_path, counts(14, 9), ["Gene Expression"] * 9)
    with pytest.raises(BigPCAError, match="parsed whole"):
        bigpca.pca(tmp_path, memory="2kB")
    (tmp_path / "barcodes.tsv").write_text("a\nb\n")
    with pytest.raises(BigPCAError, match="9 features and 2 barcodes"):
        bigpca.pca(tmp_path)
    (tmp_path / "barcodes.tsv").unlink()
    with pytest.raises(BigPCAError, match=r"lacks barcodes\.tsv"):
        bigpca.pca(tmp_path)
    assert_pca(bigpca.pca(tmp_path / "matrix.mtx.gz", 2, transpose=True), counts(14, 9))


@pytest.mark.parametrize("steps", [[], [Log1p()]], ids=["plain", "logs"])
@pytest.mark.parametrize("solver", ["gram", "tsqr"])
@pytest.mark.parametrize("rows", [45, 9])
def test_a_list_is_stacked_by_gene_name(steps, solver, rows, adata, tmp_path, tiny_tiles):
    a, b, c = (adata[start : start + rows // 3].copy() for start in range(0, rows, rows // 3))
    b.X = sp.csc_matrix(b.X)
    b[:, ::-1][:, :-1].copy().write_h5ad(path := tmp_path / "b.h5ad")
    with pytest.warns(BigPCAWarning, match="share 14 features.*'g0'"):
        result = bigpca.pca([a, path, c.to_df()], 3, steps=steps, solver=solver)
    x = adata.X.toarray()[:rows, 1:]
    assert_pca(result, np.log1p(x) if steps else x)
    assert list(result.feature) == list(adata.var_names[1:]) and list(result.observation) == list(
        adata.obs_names[:rows]
    )
    assert list(result.source[:: rows // 3]) == ["0", str(path), "2"]
    assert result.type[0] == "T" and result.type[-rows // 3 :].isnull().all()
    assert_allclose(bigpca.project(result, [c, a])[: rows // 3], result.scores[-rows // 3 :], atol=1e-9)


def test_lists_of_dense_inputs_and_their_sources(tiny_tiles):
    x = counts(40, 12)
    result = bigpca.pca({"early": x[:25], "late": da.from_array(x[25:], chunks=4)}, 3, steps=[RegressOut("source")])
    assert_pca(result, np.vstack([x[:25] - x[:25].mean(axis=0), x[25:] - x[25:].mean(axis=0)]))
    assert_pca(bigpca.pca((x.T[:, :9], x.T[:, 9:]), 3, transpose=True, observations=range(5, 30)), x[5:30])
    for parts, message in (
        ([x, x[:, 1:]], "input 0 has no feature names"),
        ([pd.DataFrame(x).add_prefix("a"), pd.DataFrame(x).add_prefix("b")], "share no feature"),
        ([], "several inputs"),
    ):
        with pytest.raises(BigPCAError, match=message):
            bigpca.pca(parts)


@pytest.fixture
def table():
    return pd.DataFrame(counts(4, 6) + np.eye(4, 6), ["s1", "s2", "007", "NA"])


SHEET = "dose,sample,group,kept\n1.5,NA,b,TRUE\n2,s2,None,FALSE\n0.5,s1,a,TRUE\n3,007,a,TRUE\n"


@pytest.mark.parametrize(
    "text",
    [
        SHEET,
        "\ufeff" + SHEET.replace("\n", "\r\n"),
        SHEET.replace(",", "\t"),
        SHEET.replace(",", ";").replace(".", ","),
        "Samples of May,,,\n,,,\n" + SHEET + ",,,\n\n",
        "# made by hand\n" + SHEET.replace("s1", " S1 ").replace("\n2", "\n\n2"),
        "dose group kept\nNA 1.5 b TRUE\ns2 2 None FALSE\ns1 0.5 a TRUE\n007 3 a TRUE\n",
        SHEET + "3,007,a,TRUE\n",
        SHEET.replace("E\n", "E,,\n"),
        "".join(f"{number or ''},{line}\n" for number, line in enumerate(SHEET.splitlines())),
    ],
)
def test_sheets_as_people_save_them(text, table, tmp_path):
    (path := tmp_path / "sheet.csv").write_text(text, "utf-8", newline="")
    result = bigpca.pca(table, 2, metadata=path)
    assert set(result.coords) == {"observation", "feature", "component", "dose", "group", "kept"}
    assert (list(result.dose), list(result.group)) == ([0.5, 2, 3, 1.5], ["a", "None", "a", "b"])
    assert list(bigpca.pca(table, 2, metadata=path, observations="kept").observation) == ["s1", "007", "NA"]


def test_names_that_do_not_match_are_listed(table):
    sheet = pd.DataFrame({"group": list("wxyz"), "flag": True}, ["NA", "007", "s-2", "s1"])
    with pytest.raises(BigPCAError, match=r"no row for 1 observation: 's2'.*1 row for no observation: 's-2'"):
        bigpca.pca(table, metadata=sheet)
    with pytest.warns(BigPCAWarning, match="'s-2'"):
        assert list(bigpca.pca(table, metadata=sheet, observations="flag").group) == list("zxw")
    with pytest.raises(BigPCAError, match="check transpose="):
        bigpca.pca(table.T.add_prefix("g", axis=0), metadata=sheet)
    with pytest.raises(BigPCAError, match="several different rows for 's1'"):
        bigpca.pca(table, metadata=sheet.rename({"s-2": "s1"}))


def test_a_sheets_column_takes_the_name_from_an_annotation(adata):
    result = bigpca.pca(adata, 2, metadata=pd.DataFrame({"plate": "new"}, adata.obs_names[::-1]))
    assert set(result.plate.values) == {"new"} and list(result.plate_[:3]) == [1, 2, 3]


def test_annotate_writes_what_scanpy_does(adata):
    theirs = adata.copy()
    scanpy.pp.pca(theirs, n_comps=4, svd_solver="arpack", dtype="float64")
    assert bigpca.annotate(adata, bigpca.pca(adata, 4)) is adata
    signs = np.sign((adata.varm["PCs"] * theirs.varm["PCs"]).sum(axis=0))
    assert_allclose(adata.obsm["X_pca"] * signs, theirs.obsm["X_pca"], atol=1e-6)
    for key in ("variance", "variance_ratio"):
        assert_allclose(adata.uns["pca"][key], theirs.uns["pca"][key], rtol=1e-6)


def test_annotate_after_filters(adata, tmp_path):
    result = bigpca.pca(adata, 4, steps=[FilterCells(min_genes=5), Normalize(), Log1p(), TopVariable(8)])
    expected, adata = bigpca.project(result, adata).values[::-1], adata[::-1, ::-1].copy()
    adata.layers["counts"], adata.X = adata.X, adata.X.log1p()
    with pytest.warns(BigPCAWarning, match="not in the fit"):
        bigpca.annotate(adata, result)
    assert 10 < adata.obs.in_pca.sum() == result.n_observations < 45
    assert_allclose(adata.obsm["X_pca"], expected, atol=1e-9)
    assert_allclose(adata[:, result.feature.values].varm["PCs"], result.components.T)
    assert adata.var.highly_variable.sum() == 8 and not adata.varm["PCs"][~adata.var.in_pca].any()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scanpy.pp.neighbors(adata, n_neighbors=5)
        scanpy.pl.pca(adata, color="plate", annotate_var_explained=True, show=False)
    adata.write_h5ad(tmp_path / "x.h5ad")
    del adata.layers["counts"], adata.raw
    with pytest.raises(BigPCAError, match="To drop them first"):
        bigpca.annotate(adata, result)
    assert bigpca.annotate(adata[adata.obs.in_pca].copy(), result).obs.in_pca.all()


def test_two_columns_that_could_be_the_key(tmp_path):
    table = pd.DataFrame(np.eye(3), ["1", "2", "3"])
    (path := tmp_path / "sheet.csv").write_text('"","sample","group"\n"1",3,"c"\n"2",1,"a"\n"3",2,"b"\n')
    assert list(bigpca.pca(table, metadata=path).group.values) == list("abc")
    paired = pd.DataFrame({"partner": list("213"), "sample": list("123"), "lists": [[1], [2], [3]]})
    with pytest.raises(BigPCAError, match="'partner', 'sample' all hold"):
        bigpca.pca(table, metadata=paired)
    assert list(bigpca.pca(table, metadata=paired.set_index("sample")).partner.values) == list("213")


def test_codes_in_a_sheet_stay_text(table, tmp_path):
    rows = ["id batch lanes dose", "s1 1.1 1,2 None", "s2 1.10 1,500 10", "007 1.2 3 20", "NA 1.2 3 20"]
    (path := tmp_path / "sheet.tsv").write_text("\n".join(rows).replace(" ", "\t"))
    result = bigpca.pca(table, metadata=path)
    assert [result[name].values[1] for name in ("batch", "lanes", "dose")] == ["1.10", "1,500", "10"]


def test_inputs_that_share_barcodes(adata):
    a, b = adata.copy(), adata[::-1].copy()
    b.obs_names = a.obs_names
    sheet = pd.DataFrame({"run": ["b", "a"], "treated": [True, False]})
    result = bigpca.pca(
        {"a": a, "b": b}, 3, metadata=sheet, observations=(np.arange(90) % 45 < 20) == (np.arange(90) < 45)
    )
    assert_array_equal(result.treated, result.source == "b")
    with pytest.raises(BigPCAError, match="share names of cells"):
        bigpca.annotate(a[::-1].copy(), result)
    with pytest.warns(BigPCAWarning, match="25 cells"):
        bigpca.annotate(a, result.isel(observation=result.source == "a"))
    assert_allclose(a.obsm["X_pca"], bigpca.project(result, a), atol=1e-9)


def test_logarithms_are_not_taken_for_counts_in_silence(adata):
    adata.layers["counts"], adata.X = adata.X, adata.X.log1p()
    with pytest.warns(BigPCAWarning, match="looks like logarithms.*'Normalize'"):
        bigpca.pca(adata, 2, steps=[Normalize(1e4), Log1p()])
    result = bigpca.pca(adata, 2, array="counts", steps=[Normalize(1e4), Log1p()])
    assert_allclose(bigpca.project(result, adata), result.scores, atol=1e-9)


def test_tallies_of_unassigned_reads_are_no_genes(tmp_path):
    table = pd.DataFrame(counts(4, 9).T + np.eye(9, 4), [*"abcdefgh", "__no_feature"], list("wxyz"))
    table.to_csv(tmp_path / "x.tsv", sep="\t")
    with pytest.warns(BigPCAWarning, match="'__no_feature' count reads"):
        assert_pca(bigpca.pca(tmp_path / "x.tsv", 2, transpose=True), table.to_numpy()[:-1].T)


def test_many_small_files_fit_a_small_budget(adata, tmp_path):
    adata.write_h5ad(tmp_path / "x.h5ad")
    assert bigpca.plan([tmp_path / "x.h5ad"] * 40, 3, memory="100MB").shape == (1800, 15)


def test_the_budget_that_a_refusal_quotes_does_for_every_step(tmp_path):
    anndata.AnnData(sp.csc_matrix(counts(3000, 2500))).write_h5ad(path := tmp_path / "x.h5ad")
    with pytest.raises(BudgetError) as refusal:
        bigpca.pca(path, 30, memory="30MB", **bigpca.steps.recipe("single-cell"))
    for call in (bigpca.plan, bigpca.pca):
        call(path, 30, memory=refusal.value.needed, **bigpca.steps.recipe("single-cell"))


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_a_long_list_of_names_is_read_and_stored_whole(suffix, tmp_path, rng):
    names = [f"célula-{number}" for number in range(140_001)]
    x = sp.random(len(names), 6, 0.3, "csr", random_state=0)
    adata = anndata.AnnData(x, pd.DataFrame({"kind": pd.Categorical(rng.choice([*"abc"], len(names)))}, names))
    (adata.write_h5ad if suffix == ".h5ad" else adata.write_zarr)(path := tmp_path / f"x{suffix}")
    fitted = bigpca.pca(path, 2, out=tmp_path / "streamed.zarr")
    bigpca.save(bigpca.pca(path, 2), tmp_path / "saved.zarr")
    stored = [
        read(tmp_path / f"{name}.zarr") for name in ("streamed", "saved") for read in (bigpca.open_result, xr.open_zarr)
    ]
    for result in (fitted, *stored):
        assert result.observation.values.tolist() == names
        assert result.kind.values.tolist() == adata.obs["kind"].tolist()
        np.testing.assert_allclose(result.scores.sel(observation=names[-1]), fitted.scores[-1])
