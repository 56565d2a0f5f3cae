import math

import pytest

from qswm_hybrid import compare
from qswm_hybrid.benchmark.report import figures
from qswm_hybrid.benchmark.running.experiment import Experiment
from qswm_hybrid.benchmark.running.specs import Protocol
from qswm_hybrid.benchmark.verdict import verdicts

TASK = "four-symbol:episodes=10,steps=400"


@pytest.mark.parametrize(
    ("shared", "dims", "more"), [({}, [2, 4], [("hmm", 8)]), ({"dim": 3}, [3], [])]
)
def test_a_known_process_compares_instrument_and_hmm_at_each_dimension(shared, dims, more):
    experiment = Experiment.plan(TASK, None, None, shared, Protocol())
    rows = [(model.settings["backend"], model.settings["dim"]) for model in experiment.models]
    assert rows == [(backend, dim) for backend in ("instrument", "hmm") for dim in dims] + more
    baselines = [baseline.partition(":")[0] for _, baseline in experiment.pairs]
    assert baselines == ["hmm"] * len(dims) + ["count table"] * len(dims)


@pytest.mark.slow
def test_the_true_model_is_a_level_line_and_no_contender(tmp_path, monkeypatch):
    drawn, lines = {}, figures.lines
    monkeypatch.setattr(
        figures,
        "lines",
        lambda rows, **how: lines(drawn.setdefault((how["x"], how["y"]), rows), **how),
    )
    models = [{"backend": "hmm", "sweep": {"dim": [1, 2]}}]
    table = compare(TASK, models, 1, out=tmp_path, epochs=1, restarts=0, workers=1, progress=False)
    level = drawn["dim", "score"].query("base == 'true model'")
    # The last outcome comes again with probability 1/2, and each of the other axis with 1/4.
    assert list(level["score"]) == pytest.approx(
        [1 - 1.5 * math.log(2) / math.log(4)] * 2, abs=0.03
    )
    table.attrs.clear()
    assert verdicts(table)[["model", "baseline"]].to_numpy().tolist() == [
        ["hmm:dim=2", "hmm:dim=1"],
        ["hmm:dim=1", "count table"],
        ["hmm:dim=2", "count table"],
    ]


def test_a_window_in_the_lineup_does_not_cut_the_history_of_a_filter():
    def true_nll(history):
        model = f"linear:history={history}"
        table = compare(
            "clock:episodes=400,steps=4",
            [model],
            1,
            epochs=1,
            first=True,
            workers=1,
            progress=False,
        )
        return table.query("model == 'true model' and metric == 'nll'").set_index("horizon")[
            "value"
        ]

    # Both are of the last observation: seeing the three before it tells more than seeing only the
    # first.
    assert true_nll(3)[1] < true_nll(1)[3]
