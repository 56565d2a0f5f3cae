import pandas as pd
import pytest
import torch

from qswm_hybrid import QSWM
from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.benchmark import paper
from qswm_hybrid.benchmark.paper import FAILED_RUNS, preset, reproduce
from qswm_hybrid.benchmark.paper.models import ComplexQSWM, DensityQSWM
from qswm_hybrid.cli import main


def test_the_models_have_the_papers_sizes():
    experiment = preset.plan(preset.read_preset(quick=True), "main")
    data = experiment.tasks[0].train
    sizes = {
        spec.name: round(QSWM(**spec.settings).build_for(data).parameter_count, -2)
        for spec in experiment.models
    }
    assert list(sizes.values())[:7] == [37_200, 39_300, 55_500, 39_300, 39_300, 39_300, 55_900]


@torch.no_grad()
def test_the_steps_follow_the_papers_equations():
    torch.manual_seed(0)
    model, evidence = ComplexQSWM(TaskShape(1), dim=3), torch.randn(1, 6)
    psi = torch.complex(*evidence[0].chunk(2)) / evidence.norm()
    after = torch.complex(model.real.weight, model.imaginary.weight) @ psi
    assert torch.allclose(
        model.step(model.observe(None, evidence), None)[0], torch.cat([after.real, after.imag])
    )

    model = DensityQSWM(TaskShape(1), dim=6)
    rho = model.matrix.weight @ evidence.T @ evidence @ model.matrix.weight.T
    result = model.readout(model.step(model.observe(None, evidence), None))
    assert torch.allclose(result[0], rho.flatten() / rho.trace(), atol=1e-6)


@pytest.mark.slow
def test_every_experiment_reaches_the_report(tmp_path, monkeypatch):
    tiny = preset.read_preset(quick=True)
    tiny["data"] |= {"train": 16, "validation": 8, "test": 8}
    tiny["shared"]["settings"]["epochs"] = 1
    tiny["experiments"]["scaling"]["sweep"]["dim"] = [2, 4]
    tiny["experiments"]["budget"]["sweep"]["windows"] = [1, 16]
    monkeypatch.setattr(preset, "read_preset", lambda quick: tiny)
    tables = reproduce(tmp_path, quick=True, workers=1)

    results = pd.read_csv(tmp_path / "results.csv").query(
        "task == 'main:rule=110' and model == 'ComplexQSWM'"
    )
    ours, theirs = tables["Table 1"].set_index("model").loc["ComplexQSWM", "accuracy@3"].split()
    assert float(ours) == pytest.approx(
        results.query("metric == 'accuracy' and horizon == 3")["value"].mean(), abs=6e-4
    )
    assert theirs == "(0.580)"
    assert len(tables["Verdict at each budget"]) == 2
    assert (tmp_path / "report.html").read_text().count("<img") == 7


def test_the_command_exits_with_1_if_a_run_failed(tmp_path, monkeypatch, capsys):
    failed = pd.DataFrame(
        [{"task": "main", "model": "ComplexQSWM", "seed": 2, "error": "It diverged."}]
    )
    monkeypatch.setattr(paper, "reproduce", lambda *_, **__: {FAILED_RUNS: failed})
    with pytest.raises(SystemExit, match="1"):
        main(["paper", "--out", str(tmp_path)])
    assert "ComplexQSWM on main, seed 2 failed: It diverged." in capsys.readouterr().err
