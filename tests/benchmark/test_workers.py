import importlib
import subprocess
import sys

import pytest

from qswm_hybrid import QSWMError, compare
from qswm_hybrid.benchmark.running import store

CONFIG = "width = 2\nsizes = {'hidden': 2}\n"
PARTS = """
import math
from torch import nn
import set_later

def layers(shape, width, size):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width), nn.Linear(width, size))

def number(shape, size):
    return layers(shape, set_later.width, size)

def entry(shape, size):
    return layers(shape, set_later.sizes['hidden'], size)

def imported_inside(shape, size):
    from set_later import width
    return layers(shape, width, size)
"""
TASK = "eca:cells=4,episodes=10"


@pytest.fixture
def widened(tmp_path, monkeypatch):
    """Models whose encoders have a width that was set after their modules were read."""
    (tmp_path / "set_later.py").write_text(CONFIG)
    (tmp_path / "own_encoders.py").write_text(PARTS)
    monkeypatch.syspath_prepend(tmp_path)
    parts = importlib.import_module("own_encoders")
    parts.set_later.width = parts.set_later.sizes["hidden"] = 9
    encoders = parts.number, parts.entry, parts.imported_inside
    yield [{"backend": "linear", "encoder": encoder} for encoder in encoders]
    del sys.modules["set_later"], sys.modules["own_encoders"]


@pytest.fixture
def scheduler(tmp_path):
    """The address of a Dask scheduler with one worker process, which can import from `tmp_path`."""
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, **local) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--no-nanny", "--host", "127.0.0.1", "--nthreads", "1", "--no-dashboard"]
        with subprocess.Popen(command, cwd=tmp_path) as worker:
            yield cluster.scheduler_address
            worker.kill()


def parameters(models, **options):
    table = compare(TASK, models, 1, epochs=1, progress=False, **options)
    assert table.attrs["failures"] == []
    return table.query("metric == 'parameters'")["value"].tolist()


@pytest.mark.slow
def test_a_local_worker_sees_what_was_set_on_a_module(widened):
    assert parameters(widened, workers=2) == parameters(widened, workers=1)


@pytest.mark.slow
def test_a_dask_worker_sees_what_was_set_on_a_module(widened, scheduler, tmp_path):
    expected, out = parameters(widened, workers=1), tmp_path / "out"
    assert parameters(widened, scheduler=scheduler, out=out) == expected
    assert parameters(widened, workers=1, out=out) == expected


@pytest.mark.slow
def test_a_worker_with_other_libraries_is_refused(monkeypatch):
    versions = store._library_versions() | {"torch": "0.1"}
    monkeypatch.setattr(store, "_library_versions", lambda: versions)
    with pytest.raises(QSWMError, match=r"other code: torch .* this process has 0\.1"):
        compare(TASK, ["linear"], 2, workers=2, epochs=1, progress=False)
