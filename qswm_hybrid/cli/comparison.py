"""The command that compares models on a user's data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import qswm_hybrid
from qswm_hybrid.cli import options
from qswm_hybrid.cli.ending import end, outcome
from qswm_hybrid.cli.options import LAYOUT, MODEL, NEW_ROLES, Setting, given, listed, refuse, taking
from qswm_hybrid.cli.sources import load, same_file
from qswm_hybrid.cli.terminal import printable, show_frame, show_json
from qswm_hybrid.support.errors import QSWMError

if TYPE_CHECKING:
    import pandas as pd

_TEST = {
    "test": Setting(str, "DATA", "Data to score on; by default the last fifth."),
    "test_observations": listed("The test data's observations."),
    "test_actions": listed("The test data's actions."),
    "test_known": listed("The test data's known inputs."),
}
_EXPERIMENT = {
    "models": Setting(
        list[str],
        "A,B",
        "Backends, each perhaps with settings, as in classical,channel:dim=4,history=2. By default "
        "classical, complex, density, pennylane and channel; instrument and hmm where the true "
        "model is known; gru, lstm, bilinear, complex, pennylane and channel for recall and "
        "permutations; for counts channel, unitary, depolarised and classical; and for records "
        "memory, memoryless, unitary and classical.",
        options.model_list,
    ),
    "seeds": Setting(int, "N", "How many times each model is trained; by default 3."),
    **MODEL,
    "learning_rates": listed("Rates for each run to try, keeping the best on validation data."),
    "search": Setting(
        bool,
        None,
        "Try the rates 0.003, 0.01 and 0.03. The default with --controls or an experiment file.",
    ),
    "controls": Setting(bool, None, "Add each quantum model's controls."),
    "reference": Setting(bool, None, "Score circuits again on default.qubit; by default yes."),
    "simulators": listed("Simulators to score circuits on.", "--simulator"),
    "shots": listed("Numbers of shots to score circuits with."),
    "noise": Setting(
        list[str],
        "RATES",
        "Noise to score circuits under: depolarising rates such as 0,0.001,0.01, or one "
        "description such as amplitude_damping=0.01,readout=0.02. May be repeated.",
        options.noise_list,
    ),
    "depths": listed("For data from an env, the horizons to plan with; by default 1,5,15."),
    "episodes": Setting(int, "N", "Episodes that each planner plays; by default 20."),
    "device": Setting(str, "NAME", options.DEVICE_HELP),
}


@taking(settings=_EXPERIMENT, test_data=_TEST, roles=NEW_ROLES, layout=LAYOUT)
def compare(
    data: Annotated[
        str, Argument(metavar="[DATA]", help=f"{options.DATA_HELP} Or an experiment's .toml file.")
    ] = "eca:rule=30",
    out: options.Folder = Path("results"),
    *,
    settings: dict[str, Any],
    test_data: dict[str, Any],
    roles: dict[str, Any],
    layout: dict[str, Any],
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    json: options.Json = False,
) -> None:
    """Train several models on the same data, and compare them."""
    from qswm_hybrid.benchmark.ingredients import findings
    from qswm_hybrid.benchmark.running.experiment import any_radius
    from qswm_hybrid.benchmark.running.experiment_file import is_experiment_file
    from qswm_hybrid.benchmark.tasks.choice import template_of
    from qswm_hybrid.benchmark.verdict import verdicts

    train: Any = data
    if is_experiment_file(data):
        refuse([*roles, *layout, *test_data], "An experiment file describes its own data")
    else:
        train = load(data, describe=True, **roles, **layout)
    if test_data:
        source = test_data.pop("test", data)
        renamed = {name.removeprefix("test_"): columns for name, columns in test_data.items()}
        local = any_radius(settings.get("models"), {"radius": settings.get("radius")}, {})
        like = template_of(train, local=local)
        needed = {"observations"} | (roles.keys() & {"actions", "known"})
        if same_file(data, source) and like and like.columns and needed - renamed.keys():
            raise QSWMError(
                "The test data is in the training file, so name its columns: --test-observations, "
                "and --test-actions and --test-known if there are such inputs."
            )
        settings["test"] = load(source, describe=True, like=like, **renamed, **layout)
    running = given(out=out, workers=workers, scheduler=scheduler)
    table = qswm_hybrid.compare(train, **settings, **running)
    if json:
        found = {
            "results": table.to_dict("records"),
            "verdicts": verdicts(table).to_dict("records"),
            "findings": findings(table),
            "notes": table.attrs["notes"],
        }
        show_json(found | outcome(out, table.attrs["failures"]))
    else:
        _show_comparison(table)
    end(out, table.attrs["failures"])


def _show_comparison(table: "pd.DataFrame") -> None:
    from qswm_hybrid.benchmark.analysis.summary import summarise
    from qswm_hybrid.benchmark.ingredients import findings
    from qswm_hybrid.benchmark.results import notes_on
    from qswm_hybrid.benchmark.verdict import as_text, verdicts

    for paragraph in findings(table):
        print(printable(paragraph), end="\n\n")
    found = as_text(verdicts(table))
    for task, rows in table.groupby("task", sort=False):
        show_frame(
            f"{task}: mean ± standard deviation over {rows['seed'].nunique()} seed(s)",
            summarise(rows),
        )
        for note in notes_on(table, task):
            print(printable(note), end="\n\n")
        for metric, own in found[found["task"] == task].groupby("metric", sort=False):
            title = (
                f"Verdict on {metric}: paired 95% intervals, corrected for {len(found)} "
                "comparison(s)"
            )
            show_frame(
                title,
                own[["model", "baseline", "difference", "interval", "verdict"]],
                numeric=False,
            )
