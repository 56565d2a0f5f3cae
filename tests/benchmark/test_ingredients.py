import numpy as np
import pytest

from qswm_hybrid import compare
from qswm_hybrid.benchmark.results import tabulate
from qswm_hybrid.cli import main

CONTROLS = {"no step": 0.7, "matched classical": 0.9, "dephased": 0.8, "no entangling gates": 0.9}


def opening(controls, seeds=5, name="q", noise=0.002, constant=0.5):
    """What Jupyter shows before its first table, for a model of accuracy 0.9."""
    means = {name: 0.9, "constant": constant} | {
        f"{name} / {label}": mean for label, mean in controls.items()
    }
    random = np.random.default_rng(0)
    records = [
        {
            "task": "t",
            "model": model,
            "seed": seed,
            "scores": {"accuracy": value, "bce": 1},
            "notes": [],
            "error": None,
        }
        for model, mean in means.items()
        for seed, value in enumerate(random.normal(mean, noise, seeds))
    ]
    return tabulate(records)._repr_html_().partition("<h4>")[0]


def test_each_ingredient_is_credited_by_its_own_control():
    text = opening(CONTROLS)
    assert "q: The quantum step was shown to help (a difference of +0.2" in text
    assert "Coherence was shown to help" in text
    assert "use of entangling gates was not shown to add anything" in text
    assert "Entanglement" not in text
    assert "was not shown to be better than a classical one" in text


@pytest.mark.parametrize("no_step", [0.9, 0.95])
def test_nothing_is_credited_when_the_networks_do_the_work(no_step):
    text = opening(CONTROLS | {"no step": no_step})
    assert "q: The networks do the work." in text
    assert "Coherence gets no credit" in text
    assert "shown to help" not in text


def test_a_wide_interval_is_not_taken_to_show_that_the_networks_do_the_work():
    text = opening(CONTROLS, seeds=2, noise=0.05)
    assert "rule out that the networks" in text
    assert "shown to help" not in text


def test_equal_means_with_a_wide_interval_show_nothing():
    text = opening(CONTROLS | {"no step": 0.95}, seeds=2, noise=0.05)
    assert "q: Nothing was shown" in text
    assert "networks do the work" not in text


def test_what_lacks_a_control_or_seeds_is_untested():
    assert opening(CONTROLS, seeds=1).count("is untested: one seed") == 3
    assert "Entanglement is untested: no control" in opening({"no step": 0.7, "dephased": 0.8})
    assert "Coherence gets no credit" in opening({"frozen step": 0.7, "dephased": 0.8})


def test_a_model_without_networks_needs_no_control_for_them():
    assert "Entanglement was shown to help" in opening({"product state": 0.7})


def test_a_name_stays_text():
    assert "&lt;b&gt;: The quantum step" in opening(CONTROLS, name="<b>")


@pytest.mark.slow
def test_the_terminal_and_the_page_open_with_the_findings(tmp_path, capsys):
    line = (
        "compare eca:cells=6,steps=8,episodes=20 --models channel --controls --no-search --seeds "
        "1 --epochs 1"
    )
    with pytest.raises(SystemExit):
        main([*line.split(), "--workers", "1", "--out", str(tmp_path)])
    first = capsys.readouterr().out.splitlines()[0]
    assert first.startswith("channel: ")
    assert "The quantum step is untested" in first
    assert "Coherence is untested: one seed" in first
    assert (
        "Coherence is untested: one seed"
        in (tmp_path / "report.html").read_text().split("</section>")[0]
    )


def test_a_comparison_without_controls_has_no_findings():
    table = compare(
        "eca:cells=6,steps=8,episodes=20",
        ["linear", "complex"],
        1,
        epochs=1,
        workers=1,
        progress=False,
    )
    assert "untested" not in table._repr_html_()


@pytest.mark.parametrize(
    ("constant", "relation"), [(0.895, "barely beats"), (0.95, "does not beat")]
)
def test_a_model_near_a_trivial_predictor_is_called_that_first(constant, relation):
    text = opening(CONTROLS | {"no step": 0.9}, constant=constant)
    assert f"q: The model {relation} the trivial predictor" in text
    assert "networks do" not in text
