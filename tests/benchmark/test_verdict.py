import numpy as np
import pandas as pd
import pytest
from scipy import stats

from qswm_hybrid import QSWMError
from qswm_hybrid.benchmark.analysis.summary import summarise
from qswm_hybrid.benchmark.analysis.trivial import trivial_mark
from qswm_hybrid.benchmark.results import COLUMNS, tabulate
from qswm_hybrid.benchmark.verdict import as_text, verdicts

TYPES = {
    "real": lambda x: {"rmse": -x, "rmse@free": x, "nll": -x},
    "bits": lambda x: {"accuracy": x, "accuracy@2": -x, "bce": x, "nll": x},
    "categories": lambda x: {"accuracy": x, "nll": x},
}


def records(kind, task="t", **models):
    """A record for each of a model's headline scores, where None is a failed run."""
    return [
        {
            "task": task,
            "model": model,
            "seed": seed,
            "scores": TYPES[kind](x or 0),
            "notes": [],
            "error": "no" * (x is None),
        }
        for model, values in models.items()
        for seed, x in enumerate(values)
    ]


@pytest.mark.parametrize(
    ("kind", "metric", "verdict"),
    [
        ("real", "rmse@free", "worse"),
        ("bits", "accuracy", "better"),
        ("categories", "nll", "worse"),
    ],
)
def test_the_type_of_task_fixes_the_metric_and_its_direction(kind, metric, verdict):
    (row,) = verdicts(
        tabulate(records(kind, a=[0.1, 0.2, 0.3], b=[0.6, 0.71, 0.79], constant=[0.5] * 3))
    ).itertuples()
    assert (row.model, row.baseline, row.metric, row.seeds, row.verdict) == (
        "b",
        "a",
        metric,
        3,
        verdict,
    )
    assert row.difference == pytest.approx(0.5)


def test_scores_are_paired_by_seed_and_corrected_over_all_tasks():
    a, b, c = np.random.default_rng(0).random((3, 6))
    table = tabulate(records("real", "one", a=a, b=b, c=c) + records("bits", "two", a=a, b=b))
    found = verdicts(table.sample(frac=1, random_state=0), [("b", "a"), ("c", "a")])
    assert len(found) == 3
    expected = stats.ttest_rel(b, a).confidence_interval(1 - 0.05 / 3)
    np.testing.assert_allclose(found.loc[found["model"] == "b", ["low", "high"]], [expected] * 2)


@pytest.mark.parametrize(
    ("baseline", "model", "verdict"),
    [
        ([0.5], [0.9], "no verdict: one seed to compare"),
        ([0.5, 0.7, 0.6], [0.6, 0.5, 0.7], "no difference shown"),
        (
            [1, 1, 1],
            [1, 1, 1],
            "no difference shown: both are perfect, so this task can't tell them apart",
        ),
        ([0.3] * 9, [0.1 + 0.2] * 9, "no difference shown: the same score in every seed"),
        (
            [0.5] * 5,
            [1] * 5,
            "no difference shown: the same gap in every seed, but too few seeds to rule out chance",
        ),
        ([0.5] * 6, [1] * 6, "better by the same amount in every seed"),
        (
            [0.5, 0.5],
            [None, None],
            "no verdict: no seed to compare; b has no score in 2 of 2 seeds",
        ),
        ([0.9] * 4, [0.5, 0.51, 0.49, None], "worse; b has no score in 1 of 4 seeds"),
    ],
)
def test_awkward_scores_get_honest_words(baseline, model, verdict):
    assert verdicts(tabulate(records("bits", a=baseline, b=model)))["verdict"].item() == verdict


@pytest.mark.parametrize("lost", [None, np.nan, np.inf])
def test_a_model_cannot_win_by_losing_a_run(lost):
    table = tabulate(records("real", a=[0.9] * 4, b=[0.5, 0.51, 0.49, lost]))
    assert verdicts(table, [("b", "a"), ("a", "b")])["verdict"].to_list() == [
        f"no verdict: {side} on the seeds that both finished; b has no score in 1 of 4 seeds"
        for side in ("ahead", "behind")
    ]


@pytest.mark.parametrize(
    ("kind", "model", "constant", "words"),
    [
        ("real", 0.95, 1, "nearly as well as"),
        ("real", 2, 1, "better than"),
        ("real", 0.5e-3, 1e-3, None),
        ("bits", 1, 0.995, "nearly as well as"),
        ("bits", 0.6, 0.5, None),
    ],
)
def test_a_task_that_a_constant_solves_is_marked(kind, model, constant, words):
    mark = trivial_mark(tabulate(records(kind, a=[model], broken=[np.nan], constant=[constant])))
    assert (
        mark.startswith(f"The constant does {words} the best model, a ") if words else mark is None
    )


def test_jupyter_shows_the_summary_of_the_whole_and_the_rows_of_a_part():
    table = tabulate(
        records("real", "<script>", a=[1, 2], b=[3, 5], **{"<b>": [1, 1]}), [("<b>", "b")]
    )
    shown = table._repr_html_()
    assert list(table.columns) == COLUMNS
    assert "1.50 ± 0.707" in shown
    assert shown.count("<td>no difference shown") == 1
    assert "<script>" not in shown
    assert "<b>" not in shown
    for part in (table.head(), table[table["seed"] == 0], table.assign(x=1), table.describe()):
        assert type(part) is pd.DataFrame
    table["x"] = 1
    assert "<th>x</th>" in table._repr_html_()


def test_costs_and_probes_have_no_horizon_and_a_label_may_hold_anything():
    runs = records("bits", a=[0.5, 0.6], b=[0.5, 0.6])
    for run, rate in zip(runs, (0.01, 0.003), strict=False):
        run["scores"] |= {
            "learning_rate": rate,
            "qubits": 4,
            "probe_bce": 1,
            "accuracy[a@b]": 1,
            "accuracy[c]@5": 1,
        }
    table = tabulate(runs)
    horizons = dict(zip(table["metric"], table["horizon"], strict=True))
    assert [horizons[name] for name in ("qubits", "probe_bce", "accuracy[a@b]", "accuracy[c]")] == [
        None,
        None,
        1,
        5,
    ]
    assert summarise(table)[["learning_rate", "qubits"]].to_numpy().tolist() == [
        ["0.003, 0.01", "4"],
        ["-", "-"],
    ]


def test_models_are_equal_only_if_the_whole_interval_is_within_the_margin():
    close = [1.001, 0.998, 1.002, 0.999]
    table = tabulate(
        records(
            "real", a=[1.0] * 4, close=close, wide=[1.1, 0.9, 1.05, 0.95], lost=[*close[:3], None]
        )
    )
    unshown = "no difference shown"
    assert [words.partition(";")[0] for words in verdicts(table)["verdict"]] == [
        "equal within 0.05",
        unshown,
        unshown,
    ]
    assert verdicts(table, margin=0.001)["verdict"][0] == unshown
    assert verdicts(table, margin=0.5)["verdict"][1] == "equal within 0.5"
    with pytest.raises(QSWMError, match="margin"):
        verdicts(table, margin=-1)


@pytest.mark.parametrize(
    ("stretches", "verdict"), [([0.8] * 8, "better"), ([0.1, 1.127] * 4, "no difference shown")]
)
def test_a_lead_that_comes_from_some_stretches_alone_is_not_shown(stretches, verdict):
    def scores(errors):
        parts = {f"nrmse[stretch {place}]@free": error for place, error in enumerate(errors, 1)}
        return parts | {"nrmse@free": np.sqrt(np.mean(np.square(errors)))}

    runs = [
        {
            "task": "t",
            "model": model,
            "seed": seed,
            "scores": scores(errors),
            "notes": [],
            "error": None,
        }
        for seed in range(3)
        for model, errors in {"a": np.ones(8), "b": np.add(stretches, seed / 1000)}.items()
    ]
    table = tabulate(runs)
    assert verdicts(table)["verdict"].item() == verdict
    # as the seeds alone have it
    assert verdicts(table[table["metric"] == "nrmse"])["verdict"].item() == "better"


def test_an_interval_that_holm_cuts_off_ends_at_a_zero_without_a_sign():
    table = tabulate(records("bits", a=[0.1, 0.1, 0.1], b=[0.9, 0.91, 0.92], c=[0.17, 0.2, 0.23]))
    shown = as_text(verdicts(table)).set_index("model")
    assert shown.loc["c", "verdict"] == "better"
    assert shown.loc["c", "interval"].split() == ["0", "to", "+0.207"]
