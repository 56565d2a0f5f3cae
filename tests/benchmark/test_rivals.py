import numpy as np
import pytest

from qswm_hybrid import QSWMError, Trajectories, compare, load_data
from qswm_hybrid.benchmark.analysis.summary import summarise
from qswm_hybrid.benchmark.analysis.trivial import trivial_mark
from qswm_hybrid.benchmark.results import read_results
from qswm_hybrid.benchmark.running.experiment import SEARCHED_RATES, Experiment
from qswm_hybrid.benchmark.running.experiment_file import plan_experiment
from qswm_hybrid.benchmark.running.specs import Protocol
from qswm_hybrid.benchmark.verdict import verdicts
from qswm_hybrid.evaluation import Constant, score

TIME = np.arange(1000)
WEEKLY = 5 * (TIME % 7 > 4) + np.random.default_rng(0).normal(0, 0.3, 1000)
DATA = Trajectories(WEEKLY[None])


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    out = tmp_path_factory.mktemp("rivals")
    settings = {"epochs": 1, "windows": 8, "horizon": 2, "history": 2, "dim": 2, "workers": 1}
    return compare(DATA, ["linear", "complex"], seeds=2, out=out, progress=False, **settings), out


def value(table, model, metric, horizon):
    rows = table[
        (table["model"] == model) & (table["metric"] == metric) & (table["horizon"] == horizon)
    ]
    return rows["value"].iloc[0]


@pytest.mark.slow
def test_real_values_get_both_rivals_with_their_intervals(compared):
    table, _ = compared
    test = WEEKLY[800:]
    assert value(table, "last season", "rmse", 1) == pytest.approx(
        np.sqrt(np.mean((test[7:] - test[:-7]) ** 2))
    )
    assert value(table, "ridge", "rmse", 1) < 0.9 * value(table, "last season", "rmse", 1)
    summary = summarise(table).set_index("model")
    for column in ("coverage", "coverage@50"):
        assert (
            summary.loc[["ridge", "last season", "last value"], column]
            .astype(float)
            .between(0.85, 1)
            .all()
        )
    assert (
        summary.loc[["ridge", "last season", "constant"], "crps"]
        .astype(float)
        .is_monotonic_increasing
    )


def test_each_stretch_has_its_own_targets_errors(compared):
    table, _ = compared
    test = WEEKLY[800:] / WEEKLY[:800].std()
    errors = {1: test[7:] - test[6:-1], 10: test[16:] - test[6:-10], "free": test[7:] - test[6]}
    for horizon, misses in errors.items():
        found = [
            value(table, "last value", f"nrmse[stretch {place}]", horizon) for place in range(1, 9)
        ]
        assert found == pytest.approx(
            [np.sqrt(np.mean(part**2)) for part in np.array_split(misses, 8)]
        )


def test_verdicts_cover_stretches_and_short_horizons_and_name_the_trivial_winner(compared):
    table, out = compared
    for found in (verdicts(table), verdicts(read_results(out / "results.csv"))):
        rows = found[(found["model"] == "complex") & (found["baseline"] == "ridge")]
        assert list(rows["metric"]) == ["nrmse", "nrmse@10", "nrmse@free"]
        assert list(rows["stretches"]) == [8] * 3
        assert rows["verdict"].str.endswith("; the last season scores better than complex").all()
    assert trivial_mark(table).count("The last season does better than the best model") == 3
    assert "the last season scores better" in (out / "report.html").read_text()


def test_the_last_season_takes_the_season_that_the_models_were_given():
    settings = {"epochs": 1, "windows": 8, "horizon": 2, "workers": 1, "progress": False}
    table = compare(DATA, ["linear"], 1, season=14, history=15, horizons=[1], **settings)
    misses = WEEKLY[815:] - WEEKLY[801:-14]
    assert value(table, "last season", "rmse", 1) == pytest.approx(np.sqrt(np.mean(misses**2)))


@pytest.mark.parametrize(
    ("options", "settings", "rates"),
    [
        ({}, {}, (0.01,)),
        ({}, {"epochs": 1}, SEARCHED_RATES),
        ({"search": True}, {}, SEARCHED_RATES),
        ({"learning_rates": [0.1, 0.2]}, {}, (0.1, 0.2)),
    ],
)
def test_a_fit_that_races_gets_only_the_search_that_was_asked_for(options, settings, rates):
    experiment = Experiment.plan(
        DATA, None, ["linear"], settings, Protocol(controls=True, **options)
    )
    assert {run.learning_rates for run in experiment.runs} == {rates}


@pytest.mark.slow
def test_beside_a_physical_model_the_lifted_ridge_is_given_the_preparation():
    options = {"epochs": 1, "horizons": [1], "reference": False, "workers": 1, "progress": False}
    table = compare("ising:sites=2,episodes=40,steps=4", ["channel:physical=true"], 1, **options)
    assert value(table, "lifted ridge", "nrmse", "free") < 1e-6
    assert "lifted ridge" in set(verdicts(table)["baseline"])


def test_each_seed_may_draw_its_own_task():
    source = "permutations:group=cube,episodes=10,test_moves=20"
    task = {"data": source, "redraw": ["model"]}
    experiment = plan_experiment({"tasks": [task], "models": ["gru"], "seeds": 2, "horizons": [1]})
    results = experiment.tasks[0].untrained(experiment.protocol)
    found = [each["scores"]["nll"] for each in results if each["model"] == "constant"]
    for seed, loss in enumerate(found):
        train, test = load_data(f"{source},model={seed}").split(0.8)
        assert loss == pytest.approx(score(Constant(train, 1), test, [1])["nll"])
    assert found[0] != found[1]
    for wrong in ({"redraw": ["modl"]}, {"redraw": ["group"]}, {"test": f"{source},seed=1"}):
        with pytest.raises(QSWMError, match=r"modl|group twice|redraw applies"):
            plan_experiment({"tasks": [task | wrong], "models": ["gru"]})
