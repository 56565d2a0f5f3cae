import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import qswm_hybrid
from qswm_hybrid import QSWM, load_data
from qswm_hybrid.backends import backend_class
from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.benchmark.experiment import Experiment
from qswm_hybrid.benchmark.specs import Protocol
from qswm_hybrid.benchmark.store import run_key

TASK = "eca:cells=6,steps=8,episodes=20"


def plan(model="linear", data=TASK, **options):
    protocol = Protocol(**{"seeds": 1, "workers": 1, "progress": False} | options)
    return Experiment.plan(data, None, [model], {"epochs": 1}, protocol)


def key(*arguments, **options):
    return run_key(plan(*arguments, **options).runs[0])


def test_the_key_follows_settings_content_and_version_but_not_names(monkeypatch):
    renamed, changed = load_data(TASK), load_data(TASK)
    renamed.name = "other"
    changed.flat_observations[-1, 0] = not changed.flat_observations[-1, 0]
    assert key() == key("linear:name=x", renamed, seeds=4, workers=2)
    keys = [key(), key(data=changed), key("linear:dim=3"), key("linear:epochs=2"), key(search=True), key(first=True)]
    keys += [key({"backend": backend_class(name)}) for name in ("linear", "gru")]
    keys.append(run_key(replace(plan().runs[0], seed=1)))
    monkeypatch.setattr(qswm_hybrid, "__version__", "99")
    assert len({*keys, key(), None}) == len(keys) + 2


def test_the_key_follows_the_packages_code_and_what_a_backend_imports(tmp_path):
    package = Path(qswm_hybrid.__file__).parent
    shutil.copytree(package, tmp_path / "qswm_hybrid")
    (tmp_path / "helper.py").write_text("GAIN = 1\n")
    (tmp_path / "mine.py").write_text(
        "import helper\nfrom qswm_hybrid.backends import backend_class\nclass Mine(backend_class('linear')): pass\n"
    )
    script = (
        "from mine import Mine\n"
        "from qswm_hybrid.benchmark import experiment, specs, store\n"
        f"plan = experiment.Experiment.plan({TASK!r}, None, ['linear'], {{}}, specs.Protocol(seeds=1))\n"
        "print(store.run_key(plan.runs[0]), store._hash(Mine))"
    )

    def keys():
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment).split()

    before = keys()
    assert before[0].decode() == run_key(Experiment.plan(TASK, None, ["linear"], {}, Protocol(seeds=1)).runs[0])
    for name in ("helper.py", "qswm_hybrid/training/loop.py"):
        with (tmp_path / name).open("a") as file:
            file.write("CHANGED = True\n")
    assert [old != new for old, new in zip(before, keys(), strict=True)] == [True, True]


def test_a_backend_that_its_source_doesnt_settle_has_no_key():
    class Local(backend_class("linear")):
        pass

    assert key({"backend": Local}) is None
    assert key({"backend": backend_class("linear")(TaskShape(6))}) is None


def test_a_second_call_trains_nothing_and_uses_the_new_names(tmp_path, monkeypatch):
    first = plan().run(tmp_path)
    monkeypatch.setattr(QSWM, "fit", lambda *_, **__: pytest.fail("trained"))
    assert plan("linear:name=x").run(tmp_path)[0] == first[0] | {"model": "x"}


@pytest.mark.parametrize(
    "damage", [lambda text: text[:50], lambda _: b"[]", lambda _: b"\xff", lambda text: text.replace(b": 0.", b": 1.")]
)
def test_a_damaged_file_is_computed_again(tmp_path, damage):
    accuracy = plan().run(tmp_path)[0]["scores"]["accuracy"]
    (file,) = (tmp_path / "runs").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert plan().run(tmp_path)[0]["scores"]["accuracy"] == accuracy
    assert json.loads(file.read_bytes())["records"][0]["scores"]["accuracy"] == accuracy


def test_a_failed_run_is_tried_again(tmp_path, monkeypatch):
    fit = QSWM.fit
    with monkeypatch.context() as patch:
        patch.setattr(QSWM, "fit", lambda self, *a, **k: 1 / 0 if self.architecture.seed else fit(self, *a, **k))
        assert plan(seeds=2).run(tmp_path)[1]["error"]
    assert not plan(seeds=2).run(tmp_path)[1]["error"]
