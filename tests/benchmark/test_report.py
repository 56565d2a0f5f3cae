import csv
import io
import re

import numpy as np
import pandas as pd
import pytest

from qswm_hybrid import compare, load_data
from qswm_hybrid.benchmark.analysis.summary import summarise
from qswm_hybrid.benchmark.report.experiment import verdict_sentences
from qswm_hybrid.benchmark.report.names import ShortNames
from qswm_hybrid.benchmark.results import COLUMNS
from qswm_hybrid.support.spreadsheet import to_csv

NOT_MATHS = r"$\frac$"


@pytest.mark.slow
@pytest.mark.parametrize("cells", [[0, 1], [0.5, 1.5, 2.5], ["<script>", NOT_MATHS, "=1+1"]])
def test_names_stay_text_in_a_page_that_needs_nothing_else(tmp_path, cells):
    frame = pd.DataFrame({NOT_MATHS: np.random.default_rng(0).choice(cells, 80)})
    data = load_data(frame, categorical=[NOT_MATHS] * isinstance(cells[0], str))
    data.name = "=1+1<script>"
    models = [{"backend": "linear", "name": f"<script>{NOT_MATHS}"}]
    compare(data, models, seeds=1, epochs=1, out=tmp_path, progress=False)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "=1+1&lt;script&gt;" in page
    assert re.findall(r'(?:src|href)="([^,"]*)', page) == ["data:image/png;base64"] * 2
    assert set(pd.read_csv(tmp_path / "results.csv").task) == {"'=1+1<script>"}


def test_formulas_are_escaped_and_numbers_are_not():
    table = pd.DataFrame(
        [["@a", -1.5], [" +b", 2], ["-3", 3], ["-3+c", 4], ["d\r=e", 5]], columns=["=x", "=x"]
    )
    rows = list(csv.reader(io.StringIO(to_csv(table).decode(), newline="")))
    assert rows == [
        ["'=x", "'=x"],
        ["'@a", "-1.5"],
        ["' +b", "2.0"],
        ["-3", "3.0"],
        ["'-3+c", "4.0"],
        ["d\n=e", "5.0"],
    ]


def test_the_summary_gives_mean_and_spread_and_drops_no_seed():
    scores = {"good": [1.0, 2.0, 3.0], "unstable": [1.0, np.nan, 1.0], "fragile": [4.0]}
    rows = [
        ("t", model, seed, "rmse", 1, x)
        for model, values in scores.items()
        for seed, x in enumerate(values)
    ]
    summary = summarise(
        pd.DataFrame([*rows, ("t", "fragile", 1, "failed", None, 1.0)], columns=COLUMNS)
    )
    assert summary["rmse"].to_list() == ["2.00 ± 1.00", "nan ± nan", "4.00"]
    assert summary["failed"].to_list() == ["0 of 3", "0 of 3", "1 of 2"]


def test_a_model_is_named_in_full_only_once():
    rows = {
        "channel:dim=4,epochs=48": "channel",
        "channel:dim=4,epochs=48 / no step": "channel / no step",
        "channel:dim=4,epochs=48 under shots=64, noise=0": "channel under shots=64, noise=0",
        "gru:hidden=(8, 8),dim=2": "gru:dim=2",
        "gru:hidden=(8, 8),dim=4": "gru:dim=4",
        "lstm:dim=2,epochs=1": "lstm:dim=2,epochs=1",
        "lstm:epochs=1,dim=2": "lstm:epochs=1,dim=2",
        "mine: the first": "mine: the first",
    }
    names = ShortNames([{"model": row} for row in rows])
    assert [result["model"] for result in names.results] == list(rows.values())
    assert names.key == "The model channel has dim=4, epochs=48. The model gru has hidden=(8, 8)."


def test_a_verdict_says_what_its_score_measures():
    found = pd.DataFrame(
        {"task": "t", "metric": "nrmse@10", "model": "a", "baseline": ["b", "c"]}
    ).assign(verdict=["better", "equal within 0.1"])
    assert verdict_sentences(found) == [
        "By error 10 steps ahead (nrmse@10), a is better than b. It is about equal to c."
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "is_steered"),
    [
        ({}, True),
        ({"steered": False}, False),
        ({"batch_size": 16}, False),
        ({"steered": True, "batch_size": 16}, True),
        ({"learning_rates": [0.02]}, False),
        ({"validation": 0}, False),
    ],
)
def test_a_comparison_of_steered_models_says_that_it_tests_no_step(settings, is_steered):
    table = compare(
        "oscillator:steps=200", ["classical"], seeds=1, effort=0.01, progress=False, **settings
    )
    (notes,) = table.attrs["notes"].values()
    assert any("says nothing of a quantum step" in note for note in notes) == is_steered
