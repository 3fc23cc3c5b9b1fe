import os
from pathlib import Path

import dask
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from matplotlib import pyplot

from bigpca.cli import main
from bigpca.passes import copying
from bigpca.planning import planner, route, search, sparse_route
from bigpca.stores import compressed, shelf

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# Without credentials, the S3 client would ask the cloud's metadata address for some.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

os.environ["MPLBACKEND"] = "agg"
pyplot.switch_backend("agg")

DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    if not DATA.is_dir():
        pytest.skip("the folder of real data files is absent")
    return DATA


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def tiny_tiles(monkeypatch):
    """Send small data down the paths of large data: several threads, many boxes, many tiles."""
    monkeypatch.setattr(search, "SMALL", 0)
    monkeypatch.setattr(search, "_SHRINKS", (1024,))
    monkeypatch.setattr(route, "_box_bytes", lambda store, summary: 0)
    monkeypatch.setattr(sparse_route, "_SLAB", 256 * 1024)
    monkeypatch.setattr(compressed, "_BANDS", 7)
    with dask.config.set(num_workers=3):
        yield


@pytest.fixture
def via_scratch(monkeypatch, tiny_tiles, tmp_path):
    """Make every job copy its data to disk first. Gives the folder in which it does."""
    monkeypatch.setattr(search, "_in_memory", lambda *arguments: [])
    monkeypatch.setattr(copying, "Shelf", lambda allowance, expected: shelf.Shelf(min(allowance, 256), expected))
    (folder := tmp_path / "scratch").mkdir()
    with dask.config.set({"temporary-directory": str(folder)}):
        yield folder


@pytest.fixture
def eager_float32(monkeypatch):
    """Let small data start in float32."""
    monkeypatch.setattr(planner, "_WORTH_FLOAT32", 0)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        with pytest.raises(SystemExit) as end:
            main(line.split())
        printed = capsys.readouterr()
        assert end.value.code == status, printed.err
        return printed

    return command


@pytest.fixture(autouse=True)
def _figures_closed():
    """Before each test, since the examples in docstrings open some too."""
    pyplot.close("all")
