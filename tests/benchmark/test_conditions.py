from types import SimpleNamespace

import pytest
from qiskit.providers.fake_provider import GenericBackendV2

from qswm_hybrid import QSWM, QSWMError, compare, load_data
from qswm_hybrid.benchmark.tasks.conditions import gate_counts

TASK = "eca:rule=170,cells=2,episodes=60,steps=5"
QUICK = {"seeds": 1, "workers": 1, "progress": False, "reference": False}


@pytest.mark.slow
def test_one_training_is_scored_under_each_condition(tmp_path):
    table = compare(
        TASK, ["pennylane"], epochs=40, shots=[1, 10_000], noise=[0, 0.5], out=tmp_path, **QUICK
    )
    bce = table.query("metric == 'bce' and horizon == 1").set_index("model")["value"]
    clean = bce["pennylane under shots=10000, noise=0.0"]
    assert clean == pytest.approx(bce["pennylane"], abs=0.01)
    assert bce["pennylane under shots=1, noise=0.0"] > 2 * clean
    assert bce["pennylane under shots=10000, noise=0.5"] > 2 * clean
    assert {"forecast_depth", "forecast_two_qubit_gates"} <= set(table["metric"])
    page = (tmp_path / "report.html").read_text()
    assert all(f"Error against {setting}, by horizon" in page for setting in ("shots", "noise"))


@pytest.mark.slow
def test_the_gates_of_a_whole_forecast_are_counted_after_routing():
    line = GenericBackendV2(3, coupling_map=[[0, 1], [1, 2]], seed=0)
    data = load_data(TASK)
    model = QSWM("pennylane", dim=4, depth=1, blocks=1, history=1, mode="latent").build_for(data)
    task, scores = SimpleNamespace(lead=1), ["bce", "bce@3", "bce@free"]
    counts, step = gate_counts(model, task, scores), model.backend.cost(preparation=False)
    pairs = counts["forecast_two_qubit_gates"]
    assert pairs == counts["two_qubit_gates"] + 2 * step["two_qubit_gates"]
    assert (
        gate_counts(model.on("fused", noise=line), task, scores)["forecast_two_qubit_gates"] > pairs
    )


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["linear"], {"shots": 10}, "no model runs"),
        (["pennylane"], {"simulators": "fussed"}, "fused"),
        (["linear"], {"device": "cuda:99"}, "no device"),
    ],
)
def test_a_condition_that_cannot_run_is_refused_before_training(models, options, message):
    with pytest.raises(QSWMError, match=message):
        compare(TASK, models, epochs=10**6, **options, **QUICK)


def test_a_circuits_control_without_a_step_is_scored_on_a_task_with_actions():
    model = "pennylane:dim=2,stepless=true,history=2,horizon=1"
    table = compare("oscillator:steps=100", [model], epochs=1, **QUICK)
    metrics = set(table.loc[table["model"] == model, "metric"])
    assert {"nrmse", "qubits"} <= metrics
    assert "forecast_depth" not in metrics
