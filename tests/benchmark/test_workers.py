import importlib

from qswm_hybrid import compare
from qswm_hybrid.benchmark import runner

PARTS = """
from torch import nn
import math
WIDTH = 2
def encoder(shape, size):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), WIDTH), nn.Linear(WIDTH, size))
"""


def test_a_worker_sees_a_value_that_was_set_on_a_module(tmp_path, monkeypatch):
    (tmp_path / "set_later.py").write_text(PARTS)
    monkeypatch.syspath_prepend(tmp_path)
    parts = importlib.import_module("set_later")
    parts.WIDTH = 9
    settings = {"encoder": parts.encoder, "epochs": 1, "progress": False}
    tables = [compare("eca:cells=4,episodes=10", ["linear"], 2, workers=count, **settings) for count in (1, 2)]
    alone, spread = (table.query("metric == 'parameters'")["value"].tolist() for table in tables)
    assert alone == spread


def test_a_worker_that_was_replaced_is_sent_its_task_again(monkeypatch):
    submit, forgetful = runner._Worker.submit, set()

    def as_if_sent(worker, run):
        if worker not in forgetful:
            forgetful.add(worker)
            worker.sent.add(id(run.task))
        return submit(worker, run)

    monkeypatch.setattr(runner._Worker, "submit", as_if_sent)
    table = compare("eca:cells=4,episodes=10", ["linear"], 2, workers=2, epochs=1, progress=False)
    assert table.attrs["failures"] == []
    assert len(table.query("metric == 'parameters'")) == 2
