"""From paper.toml to experiments, and from their results to a report."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from qswm_hybrid.benchmark.paper.models import BACKENDS
from qswm_hybrid.benchmark.report.experiment import differences, verdict_sentences
from qswm_hybrid.benchmark.report.figures import lines
from qswm_hybrid.benchmark.report.page import Section, write_report
from qswm_hybrid.benchmark.results import failures, tabulate
from qswm_hybrid.benchmark.running.experiment import Experiment, run_experiments
from qswm_hybrid.benchmark.running.experiment_file import plan_experiment, read_packaged
from qswm_hybrid.benchmark.running.runs import UNTRAINED, Result
from qswm_hybrid.benchmark.verdict import Pairs, verdicts

FAILED_RUNS = "Failed runs"
_QUICK = "This is the quick version: it trains too little for its numbers to mean anything."
_BAND = "A line is the mean over seeds and rules, in a band from the best seed to the worst."


def read_preset(quick: bool = False) -> dict[str, Any]:
    """The contents of paper.toml, cut down as its `quick` table says if asked."""
    preset = read_packaged("paper", "paper.toml")
    if quick:
        preset["data"] |= preset["quick"]["data"]
        preset["shared"]["settings"] |= preset["quick"]["settings"]
        for experiment in preset["experiments"].values():
            experiment |= preset["quick"]["experiments"]
    return preset


def plan(preset: dict[str, Any], name: str, **placement: Any) -> Experiment:
    """One of the preset's experiments. Its tasks are named "NAME:rule=R"."""
    data, own = preset["data"], dict(preset["experiments"][name])
    own.pop("pairs", None)

    def source(part: str, seed: int, density: float = data["density"]) -> str:
        return f"{data['task']},episodes={data[part]},density={density},seed={seed}"

    task = {
        "name": name,
        "data": source("train", 0),
        "validation": source("validation", 1),
        "test": source("test", 2),
        "shifted": {str(each): source("test", 3, each) for each in own.pop("densities", [])},
        "sweep": {"rule": own.pop("rules")},
    }
    description = preset["shared"] | own | {"tasks": [task]}
    return plan_experiment(description, backends=BACKENDS, **placement)


def _means(runs: pd.DataFrame, *by: str) -> pd.DataFrame:
    """Average the runs in groups. A failed run must leave a gap, not a better average."""
    return runs.groupby(list(by), sort=False).agg(lambda values: values.mean(skipna=False))


def _runs(results: list[Result]) -> pd.DataFrame:
    """A row a run and a column a score. A failed run's scores are NaN."""
    index = pd.MultiIndex.from_frame(pd.DataFrame(results)[["task", "model", "seed"]])
    return pd.DataFrame([result["scores"] for result in results], index)


def _text(numbers: pd.DataFrame) -> pd.DataFrame:
    return numbers.map("{:.4f}".format).rename_axis(index="model", columns=None).reset_index()


def _verdict(title: str, table: pd.DataFrame, pairs: Pairs) -> Section:
    found = verdicts(table, pairs)
    return replace(differences(found, len(found)), title=title, sentences=verdict_sentences(found))


def _table_one(published: dict[str, Any], seeds: pd.DataFrame, quick: bool) -> Section:
    theirs, means = pd.DataFrame(published["rows"], published["columns"]).T, _means(seeds, "model")
    beside = theirs.map(" ({:.3f})".format).reindex(means.index, fill_value="")
    table = means[theirs.columns].map("{:.3f}".format) + beside
    table.insert(0, "parameters", means["parameters"].map("{:,.0f}".format))
    gap = (means.reindex_like(theirs) - theirs).filter(regex="^accuracy").abs().to_numpy().max()
    text = (
        f"Means over the rules and {len(seeds.index.unique('seed'))} seeds, with the paper's "
        f"figures in brackets. The largest gap in accuracy is {gap:.3f}. The hybrid and native "
        "rows are not in the paper."
    )
    shown = table.reset_index().replace("nan", "-")
    return Section("Table 1", text, shown, numeric=True, notes=[_QUICK] * quick)


def _swept(title: str, text: str, score: str, experiment: Experiment, own: list[Result]) -> Section:
    """One score against the one setting that an experiment sweeps, as a picture and a table."""
    (setting,) = experiment.models[0].swept
    specs = [{"model": spec.name, "base": spec.base} | spec.swept for spec in experiment.models]
    rows = pd.DataFrame(specs).merge(_means(_runs(own)[[score]], "model", "seed").reset_index())
    means = _means(rows[["base", setting, score]], "base", setting)[score]
    table = _text(means.unstack().add_prefix(f"{score}, {setting}="))
    figure = partial(lines, rows, x=setting, y=score, by="base", log_x=True)
    return Section(title, f"{text} {_BAND}", table, numeric=True, figure=figure)


def _along(title: str, text: str, x: str, places: dict[str, float], seeds: pd.DataFrame) -> Section:
    """Draw some accuracies at their `places` on the axis `x`."""
    scores = seeds[list(places)].rename(columns=places)
    rows = scores.melt(var_name=x, value_name="accuracy", ignore_index=False).reset_index()
    figure = partial(lines, rows, x=x, y="accuracy", by="model")
    return Section(title, f"{text} {_BAND}", figure=figure)


def _curves(results: list[Result]) -> Section:
    points = [
        {"model": run["model"], "seed": run["seed"], "part": part, "epoch": epoch, "bce": loss}
        for run in results
        for part, losses in (run["curves"] or {}).items()
        for epoch, loss in enumerate(losses, 1)
    ]
    rows = _means(pd.DataFrame(points), "model", "seed", "part", "epoch").reset_index()
    text = f"In the paper the complex model ends with the lowest validation loss. {_BAND}"
    figure = partial(lines, rows, x="epoch", y="bce", by="model", panels="part")
    return Section("Training curves", text, figure=figure)


def _sections(
    preset: dict[str, Any], experiments: dict[str, Experiment], results: list[Result], quick: bool
) -> Iterator[Section]:
    """Yield the report, from the failed runs, if there are any, to the training curves."""
    if failed := failures(results):
        text = "Means that would include these are left out."
        yield Section(FAILED_RUNS, text, pd.DataFrame(failed))
    own = {
        name: [result for result in results if result["task"] in experiment.lineups]
        for name, experiment in experiments.items()
    }
    main, budget = preset["experiments"]["main"], preset["experiments"]["budget"]
    seeds = _means(_runs(own["main"]), "model", "seed")
    yield _table_one(preset["published"], seeds, quick)
    pooled = seeds[["accuracy", "bce"]].melt(var_name="metric", ignore_index=False).reset_index()
    yield _verdict("Verdict", pooled.assign(task="mean over rules", horizon=1), main["pairs"])

    text = (
        f"One-step accuracy on Rule {', '.join(map(str, budget['rules']))}, as more windows of "
        "each trajectory train for the same number of epochs. Table 1 uses one."
    )
    yield _swept("Training budget", text, "accuracy", experiments["budget"], own["budget"])
    pairs = [
        (f"ComplexQSWM:windows={windows}", f"Matched-Complex:windows={windows}")
        for windows in budget["sweep"]["windows"]
    ]
    yield _verdict("Verdict at each budget", tabulate(own["budget"]), pairs)

    rules = _means(_runs(own["main"])[["accuracy", "bce"]], "model", "task")
    rules = rules.unstack("task").reindex(seeds.index.unique("model"))
    rules.columns = [f"{metric}, rule {task.partition('=')[2]}" for metric, task in rules.columns]
    text = "One step ahead. The paper has the complex model ahead on Rules 30 and 110, but not 90."
    yield Section("By rule", text, _text(rules), numeric=True)

    trained = seeds.drop(list(UNTRAINED), level="model", errors="ignore")
    steps = {f"accuracy@{step}": step for step in preset["shared"]["horizons"]}
    text = "Each forecast is rounded and encoded again. In the paper all are near chance by 10."
    yield _along("Rollouts", text, "steps ahead", steps, trained)
    text = "One-step BCE on one rule. In the paper the complex model stays ahead as it grows."
    yield _swept("Latent size", text, "bce", experiments["scaling"], own["scaling"])
    usual = preset["data"]["density"]
    densities = {f"accuracy[{each}]": each for each in main["densities"]} | {"accuracy": usual}
    text = f"Trained at density {usual}. The paper calls the complex model competitive here."
    yield _along("Shifted initial density", text, "initial density", densities, trained)
    probes = _text(_means(trained[["probe_bce", "probe_accuracy"]], "model"))
    text = "A linear map reads the last observation from the state. In the paper classical is best."
    yield Section("Linear probes", text, probes, numeric=True)
    yield _curves(own["main"])


def reproduce(
    out: Path, *, quick: bool = False, workers: int | None = None, scheduler: str | None = None
) -> dict[str, pd.DataFrame]:
    """Run every experiment, write its files to `out`, and return the report's tables by title."""
    preset = read_preset(quick)
    experiments = {
        name: plan(preset, name, workers=workers, scheduler=scheduler)
        for name in preset["experiments"]
    }
    results, _ = run_experiments(list(experiments.values()), out)
    sections = list(_sections(preset, experiments, results, quick))
    write_report(out, "The paper's experiments", sections)
    return {section.title: section.table for section in sections if section.table is not None}
