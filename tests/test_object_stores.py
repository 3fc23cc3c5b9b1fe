"""Input, output and checkpoints on a real S3 server on loopback, and through one that fails."""

import http.client
import http.server
import json
import logging
import threading
import traceback
import uuid
from collections import Counter
from contextlib import contextmanager
from functools import partial

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr

import bigpca
from bigpca import BigPCAError
from bigpca.cli import main
from bigpca.cli.clusters import connected
from tests.oracle import assert_pca, counts
from tests.test_checkpoints import folds, interrupt  # noqa: F401
from tests.test_single_cell_inputs import write_ranger

s3fs = pytest.importorskip("s3fs", reason="s3fs is not installed")
moto = pytest.importorskip("moto.server", reason="moto, the S3 server, is not installed")

SECRET = "not-a-real-secret"
X = counts(120, 14) + 1


@pytest.fixture(scope="module")
def options():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    (server := moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    yield {"key": "test-key", "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}"}
    server.stop()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    zarr.create_array(folder / "x.zarr", data=X, chunks=(10, 14))
    zarr.create_array(folder / "sharded.zarr", data=X, chunks=(10, 7), shards=(40, 14))
    xr.DataArray(X, {"gene": list("abcdefghijklmn")}, ("cell", "gene"), "x").to_zarr(
        folder / "labelled.zarr", consolidated=False
    )
    anndata.AnnData(sp.csr_matrix(X)).write_zarr(folder / "cells.zarr")
    anndata.AnnData(sp.csr_matrix(X)).write_h5ad(folder / "x.h5ad", compression="gzip")
    np.save(folder / "x.npy", X)
    pd.DataFrame(X).to_csv(folder / "x.csv")
    xr.DataArray(X, name="x").to_netcdf(folder / "x.nc")
    write_ranger(folder / "ranger", X, ["Gene Expression"] * 14)
    with h5py.File(folder / "x.h5", "w") as file:
        file["x"] = X
    (folder / "sheet.csv").write_text("cell,group\n" + "".join(f"{i},g{i % 2}\n" for i in range(120)))
    return folder


@pytest.fixture(scope="module")
def fs(options, files):
    fs = s3fs.S3FileSystem(**options, use_listings_cache=False)
    fs.mkdir("data")
    fs.put(f"{files}/", "data/", recursive=True)
    return fs


@pytest.fixture
def bucket(fs):
    fs.mkdir(name := f"out-{uuid.uuid4().hex}")
    return f"s3://{name}"


@pytest.mark.parametrize(
    "name",
    [
        "x.zarr",
        "sharded.zarr",
        "labelled.zarr/x",
        "cells.zarr",
        "x.h5ad",
        "x.h5",
        "x.npy",
        "x.csv",
        "x.nc",
        "ranger",
        "ranger/x.h5",
    ],
)
def test_every_format(name, fs, options):
    assert_pca(bigpca.pca(f"s3://data/{name}", 3, storage_options=options), X)


def test_a_result_is_written_whole_and_holds_no_credential(bucket, fs, options, caplog):
    fit = partial(bigpca.pca, ["s3://data/cells.zarr"], out=f"{bucket}/pcs.zarr", storage_options=options)
    with caplog.at_level(logging.INFO):
        result = fit(3, metadata="s3://data/sheet.csv")
    assert_pca(stored := bigpca.open_result(f"{bucket}/pcs.zarr", storage_options=options), X)
    assert_pca(xr.open_zarr(f"{bucket}/pcs.zarr", storage_options=options), X)
    assert (stored.source[0], stored.group[1]) == ("s3://data/cells.zarr", "g1")
    assert all("/pcs.zarr/" in name for name in fs.find(bucket))
    assert SECRET not in f"{result.attrs}{result.encoding}{caplog.text}{fs.cat(fs.find(bucket))}"
    with pytest.raises(BigPCAError, match="already holds a result"):
        fit(2)
    assert set(fit(2, overwrite=True).sizes.values()) == {2, 14, 120} and not fs.exists(f"{bucket}/pcs.zarr/group")
    for out, message in (
        ("s3://data/x.zarr", "never replaced"),
        ("s3://data/cells.zarr/pcs", "would change the input"),
        ("s3://absent/pcs", "Cannot write"),
    ):
        with pytest.raises(BigPCAError, match=message):
            fit(2, out=out, overwrite=True)


def test_a_lock_or_a_failed_copy_leaves_nothing_mixed(bucket, fs, options, monkeypatch):
    save = partial(bigpca.save, path=f"{bucket}/pcs.zarr", overwrite=True, storage_options=options)
    save(bigpca.pca(X, 2))
    fs.pipe_file(f"{bucket}/.pcs.zarr.lock", b"")
    with pytest.raises(BigPCAError, match="Another run"):
        save(bigpca.pca(X, 3))
    assert bigpca.open_result(f"{bucket}/pcs.zarr", storage_options=options).sizes["component"] == 2
    fs.rm(f"{bucket}/.pcs.zarr.lock")

    async def copy(self, source, target, copy=s3fs.S3FileSystem._copy_basic, **more):
        if "/scores/c/" in source:
            raise OSError("no room")
        await copy(self, source, target, **more)

    monkeypatch.setattr(s3fs.S3FileSystem, "_copy_basic", copy)
    with pytest.raises(BigPCAError, match="no room"):
        save(bigpca.pca(X, 3))
    with pytest.raises(BigPCAError, match=r"not a bigpca result|does not exist"):
        bigpca.open_result(f"{bucket}/pcs.zarr", storage_options=options)


def test_a_name_is_never_read_as_a_pattern(bucket, fs, options):
    sheet = pd.DataFrame({"dose [mg]": range(120)})
    for name in ("o1.zarr", "o[1].zarr", "o[1].zarr"):
        bigpca.pca(X, 2, out=f"{bucket}/{name}", overwrite=True, metadata=sheet, storage_options={"s3": options})
    assert {name.split("/")[1] for name in fs.find(bucket)} == {"o1.zarr", "o[1].zarr"}
    assert_pca(bigpca.open_result(f"{bucket}/o1.zarr", storage_options=options), X)


def test_a_checkpoint(bucket, fs, options, folds, tiny_tiles):  # noqa: F811
    arguments = {"checkpoint": f"{bucket}/progress", "out": f"{bucket}/pcs.zarr", "storage_options": options}
    interrupt(folds, 5, "s3://data/x.zarr", 3, **arguments)
    assert all("/progress/" in name for name in fs.find(bucket))
    assert_pca(bigpca.pca("s3://data/x.zarr", 3, **arguments), X)
    assert len(folds["done"]) == 3 and not fs.find(f"{bucket}/progress")


def test_on_workers_from_the_command_line(bucket, options, tmp_path):
    (settings := tmp_path / "s3.json").write_text(json.dumps(options))
    with connected(2, None):
        for name in ("x.zarr", "x.h5ad"):
            with pytest.raises(SystemExit, match="0"):
                main(["fit", f"s3://data/{name}", "-o", f"{bucket}/{name}.pcs", "--storage-options", str(settings)])
            assert_pca(bigpca.open_result(f"{bucket}/{name}.pcs", storage_options=options), X)
        bigpca.convert("s3://data/x.h5ad", f"{bucket}/cells.zarr", storage_options=options)
        assert_pca(bigpca.pca(f"{bucket}/cells.zarr", 3, storage_options=options), X)
        with pytest.raises(BigPCAError, match="every worker sees"):
            bigpca.convert(np.ones((2_000_000, 8), "u1"), "memory://each-process-has-its-own.zarr")


@contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def failing(options, status_of):
    """Options for a proxy that answers with ``status_of(method, path, times asked)``, or else passes the request on."""
    asked, injected = Counter(), []

    class Proxy(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            asked[self.command, self.path] += 1
            if status := status_of(self.command, self.path, asked[self.command, self.path]):
                code = {503: "SlowDown", 404: "NoSuchKey"}.get(status, "AccessDenied")
                content = f"<Error><Code>{code}</Code><Message>Not for {SECRET}</Message></Error>".encode()
                headers = [("Content-Length", str(len(content)))]
                injected.append(status)
            else:
                connection = http.client.HTTPConnection(options["endpoint_url"].removeprefix("http://"))
                connection.request(
                    self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"}
                )
                reply = connection.getresponse()
                status, headers, content = reply.status, reply.getheaders(), reply.read()
                connection.close()
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    with serving(Proxy) as url:
        yield options | {"endpoint_url": url}
    assert injected


@pytest.mark.parametrize("name", ["x.zarr", "cells.zarr"])
def test_a_busy_server_is_asked_again(name, bucket, options):
    with failing(options, lambda method, path, times: 503 * (times == 1 and "/c/" in path)) as flaky:
        assert_pca(bigpca.pca(f"s3://data/{name}", 3, out=f"{bucket}/pcs.zarr", storage_options=flaky), X)


def test_a_failed_read_is_never_a_block_of_zeros(fs, options):
    with failing(
        options, lambda method, path, times: 404 * (times == 1 and method == "GET" and "/c/3/" in path)
    ) as flaky:
        assert_pca(bigpca.pca("s3://data/x.zarr", 3, storage_options=flaky), X)
    for status in (404, 403):
        with failing(options, lambda method, path, times, status=status: status * ("/c/3/" in path)) as broken:
            with pytest.raises(BigPCAError, match=r"chunk c/3/0.* of s3://data/x\.zarr") as refusal:
                bigpca.pca("s3://data/x.zarr", 3, storage_options=broken)
            assert SECRET not in "".join(traceback.format_exception(refusal.value))


def test_bad_urls(bucket, fs, options):
    fs.copy("data/x.zarr/", f"{bucket}/x.zarr/", recursive=True)
    fs.rm(f"{bucket}/x.zarr/c/3/0")
    for url, message in (
        (f"{bucket}/x.zarr", "lacks chunk c/3/0"),
        ("s3://data/y.zarr", "does not exist"),
        (f"s3://test-key:{SECRET}@data/x.zarr", "Give the URL alone"),
        (f"simplecache::http://me:{SECRET}@127.0.0.1:1/x.zarr", "no chained URLs"),
        (f"http://{SECRET}@127.0.0.1:1/x.zarr", "Give the URL alone"),
        ("nothing://data/x.zarr", "Cannot open"),
    ):
        with pytest.raises(BigPCAError, match=message) as refusal:
            bigpca.pca(url, 3, storage_options=options)
        assert SECRET not in str(refusal.value)
    with failing(options, lambda *request: 403) as locked, pytest.raises(BigPCAError, match="the credentials"):
        bigpca.pca("s3://data/x.zarr", 3, storage_options=locked)


@pytest.mark.parametrize("name", ["x.zarr", "x.csv"])
def test_a_web_server(name, files, tmp_path):
    with serving(partial(http.server.SimpleHTTPRequestHandler, directory=files)) as url:
        assert_pca(bigpca.pca(f"{url}/{name}", 3, checkpoint=tmp_path / "progress"), X)
        for place in ("out", "checkpoint"):
            with pytest.raises(BigPCAError, match="Cannot write"):
                bigpca.pca(X, 3, **{place: f"{url}/new"})
