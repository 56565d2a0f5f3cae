import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from qswm_hybrid import load_data
from qswm_hybrid.benchmark.report.experiment import report as write
from qswm_hybrid.benchmark.results import tabulate
from qswm_hybrid.benchmark.running.experiment import Experiment
from qswm_hybrid.benchmark.running.runs import score_untrained
from qswm_hybrid.benchmark.running.specs import ModelSpec, Protocol
from qswm_hybrid.benchmark.tasks.forecast import ForecastTask
from qswm_hybrid.support.spreadsheet import to_csv

CHROMIUM = shutil.which("chromium")
SCRIPT, FORMULA = "<script>", "=1+1"
MARKUP = '<img src="missing.png" onerror="document.title=1">'
PROTOCOL = Protocol(seeds=4)


def made_up_experiment():
    """Two tasks and a sweep of two models, whose scores are the constant's, scaled.

    One run fails on each task.
    """
    rng = np.random.default_rng(0)
    sources = {
        SCRIPT: load_data(pd.DataFrame(rng.normal(size=(60, 2)), columns=[SCRIPT, FORMULA])),
        FORMULA: load_data("eca:cells=8,episodes=10,steps=6"),
    }
    tasks = [
        ForecastTask(name, *data.split(0.8), swept={"seed": 0}) for name, data in sources.items()
    ]
    models = [
        row
        for base in ("classical", "complex")
        for row in ModelSpec.expand(base, {}, {"horizon": [1, 4, 16]})
    ]
    records = []
    for task in tasks:
        trivial = score_untrained(task, PROTOCOL)
        for place, model in enumerate(models):
            for run in trivial[-PROTOCOL.seeds :]:
                scores = {
                    name: x * rng.normal(1 + place / 20, 0.02) for name, x in run["scores"].items()
                }
                costs = {
                    "parameters": 100 * (place + 1),
                    "fit_seconds": rng.uniform(1, 2),
                    "learning_rate": 0.003,
                }
                records.append(run | {"model": model.name, "scores": scores | costs})
        records[-1] |= {"scores": {}, "rollout": None, "error": MARKUP}
        records += trivial
    return Experiment(tasks, dict.fromkeys(sources, models), PROTOCOL), records


@pytest.mark.slow
@pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")
def test_a_browser_shows_the_report_with_no_request_and_names_as_text(tmp_path):
    experiment, records = made_up_experiment()
    report = tmp_path / "report.html"
    write(tmp_path, experiment, records)
    requests, complaints = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        # what the page's own policy blocks
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(report.as_uri())
        assert page.title() == page.inner_text("h1") == f"{SCRIPT}, {FORMULA}"
        assert page.locator("script").count() == 0
        assert page.locator("h2").first.inner_text() == "Verdict"
        assert page.locator("h2").nth(3).inner_text() == f"{SCRIPT}: Rollouts beside the truth"
        # One record is judged at three horizons.
        judged = [SCRIPT] * 9 + [FORMULA] * 3
        sentences = page.locator(".finding").all_inner_texts()
        assert [each.partition(" on ")[2].partition(",")[0] for each in sentences] == judged
        assert page.get_by_role("cell", name=MARKUP).count() == 2
        assert page.locator(".note").first.inner_text().startswith(f"{SCRIPT}: The constant does")
        pictures = dict(
            page.evaluate("[...document.images].map(image => [image.alt, image.naturalWidth])")
        )
    assert len(pictures) == 2 + 5 * len(experiment.tasks)
    assert f"{SCRIPT}: nrmse@free against horizon" in pictures
    assert min(pictures.values()) > 1000
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert complaints == []

    (tmp_path / "results.csv").write_bytes(to_csv(tabulate(records)))
    assert set(pd.read_csv(tmp_path / "results.csv")["task"]) == {SCRIPT, f"'{FORMULA}"}
