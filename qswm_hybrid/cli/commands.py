"""The commands: each reads its arguments, calls the library and prints."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer

import qswm_hybrid
from qswm_hybrid.cli import options
from qswm_hybrid.cli.options import given, model_list, names
from qswm_hybrid.cli.terminal import show_json, show_table, tell
from qswm_hybrid.errors import QSWMError

if TYPE_CHECKING:
    from qswm_hybrid.data import Trajectories

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"qswm {qswm_hybrid.__version__}")
        raise Exit


@app.callback()
def qswm(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train quantum-structured world models, and compare them with classical ones."""


def _load(source: str, observations: list[str] | None, actions: list[str] | None, **rest: Any) -> "Trajectories":
    return qswm_hybrid.load_data(source, observations=names(observations), actions=names(actions), **rest)


def _same_file(first: str | Path, second: str | Path) -> bool:
    one, other = Path(first).expanduser(), Path(second).expanduser()
    return one.exists() and other.exists() and one.samefile(other)


def _refuse_overwriting(output: Path, *sources: str | None) -> None:
    if any(source and _same_file(source, output) for source in sources):
        raise QSWMError(f"Writing {output} would overwrite the data. Give another --out.")
    if output.is_dir():
        raise QSWMError(f"{output} is a folder, so no file can be written there. Give another --out.")


@app.command()
def compare(
    data: Annotated[str, Argument(metavar="[DATA]", help=options.DATA_HELP)] = "eca:rule=30",
    models: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help="Backends, each perhaps with settings, as in classical,channel:dim=4,history=2. "
            "By default classical, complex, density, pennylane and channel.",
        ),
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="How many times each model is trained.")] = 3,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for results.csv and report.html.")] = Path("results"),
    test: Annotated[str | None, Option(metavar="DATA", help="Data to score on; by default the last fifth.")] = None,
    test_observations: Annotated[list[str] | None, Option(metavar="A,B", help="The test data's observations.")] = None,
    test_actions: Annotated[list[str] | None, Option(metavar="A,B", help="The test data's actions.")] = None,
    observations: options.Observations = None,
    actions: options.Actions = None,
    rewards: options.Rewards = None,
    episode: options.Episode = None,
    time: options.Time = None,
    categorical: options.Categorical = None,
    decimal: options.Decimal = None,
    dim: options.Dim = None,
    history: options.History = None,
    mode: options.Mode = None,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    workers: Annotated[int | None, Option(metavar="N", help="Processes to train in; by default one a core.")] = None,
    json: options.Json = False,
) -> None:
    """Train several models on the same data, and compare them."""
    from qswm_hybrid.benchmark.results import summarise

    results, report = out.expanduser() / "results.csv", out.expanduser() / "report.html"
    for output in (results, report):
        _refuse_overwriting(output, data, test)
    layout = {"episode": episode, "time": time, "decimal": decimal}
    train = _load(data, observations, actions, rewards=rewards, categorical=names(categorical), **layout)
    held_out = None
    if test or test_observations or test_actions:
        named = test_observations and (test_actions or train.action_space is None)
        if _same_file(data, test or data) and train.columns and not named:
            raise QSWMError(
                "The test data is in the training file, so name its columns: --test-observations, and --test-actions "
                "if there are actions."
            )
        held_out = _load(test or data, test_observations, test_actions, like=train, **layout)

    settings = given(models=model_list(models), dim=dim, history=history, mode=mode)
    budget = given(epochs=epochs, batch_size=batch_size, learning_rate=learning_rate)
    table = qswm_hybrid.compare(train, seeds=seeds, test=held_out, out=out, workers=workers, **settings, **budget)
    failures = table.attrs["failures"]
    if json:
        paths = {"results_csv": str(results), "report_html": str(report)}
        show_json({"results": table.to_dict("records"), "failures": failures, **paths})
    else:
        summary = summarise(table)
        title = f"{train.name}: mean ± standard deviation over {seeds} seed(s)"
        show_table(title, list(summary), summary.itertuples(index=False), numeric=True)
    for failure in failures:
        tell("{model}, seed {seed} failed: {error}".format(**failure))
    tell(f"Wrote {results} and {report}")
    raise Exit(1 if failures else 0)


@app.command()
def fit(
    data: options.Data,
    out: Annotated[Path, Option(metavar="MODEL", help="The file to save the model to.")],
    backend: Annotated[
        str, Option(metavar="NAME", help="A name from qswm list, perhaps with settings, as in pennylane:depth=3.")
    ] = "complex",
    seed: Annotated[int, Option(metavar="N", help="Fixes the starting weights and the order of batches.")] = 0,
    observations: options.Observations = None,
    actions: options.Actions = None,
    rewards: options.Rewards = None,
    episode: options.Episode = None,
    time: options.Time = None,
    categorical: options.Categorical = None,
    decimal: options.Decimal = None,
    dim: options.Dim = None,
    history: options.History = None,
    mode: options.Mode = None,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    json: options.Json = False,
) -> None:
    """Train one model and save it."""
    from qswm_hybrid.benchmark.specs import ModelSpec

    out = out.expanduser()
    _refuse_overwriting(out, data)
    budget = given(epochs=epochs, batch_size=batch_size, learning_rate=learning_rate)
    spec = ModelSpec.parse(backend, given(dim=dim, history=history, mode=mode) | budget)
    model = qswm_hybrid.QSWM(**spec.settings, seed=seed)
    layout = {"episode": episode, "time": time, "decimal": decimal}
    train = _load(data, observations, actions, rewards=rewards, categorical=names(categorical), **layout)
    out.parent.mkdir(parents=True, exist_ok=True)  # a path that can't be made fails now, and not after the training
    log = model.fit(train, **spec.training)
    model.save(out)
    facts = {
        "parameters": model.parameter_count,
        "epochs": len(log.train_loss),
        "validation_loss": log.best_loss,
        "fit_seconds": log.seconds,
    }
    if json:
        show_json({"model": str(out), "backend": spec.name, **facts})
    else:
        print(
            "{parameters:,} parameters, {epochs} epoch(s) in {fit_seconds:.1f} s, best validation loss "
            "{validation_loss:.4g}".format(**facts)
        )
    tell(f"Wrote {out}")


@app.command()
def evaluate(
    model: options.ModelFile,
    data: options.Data,
    observations: options.Observations = None,
    actions: options.Actions = None,
    rewards: options.Rewards = None,
    episode: options.Episode = None,
    time: options.Time = None,
    decimal: options.Decimal = None,
    json: options.Json = False,
) -> None:
    """Score a saved model. Columns default to those it was trained on."""
    fitted = qswm_hybrid.QSWM.load(model.expanduser())
    test = _load(data, observations, actions, rewards=rewards, episode=episode, time=time, decimal=decimal, like=fitted)
    metrics = fitted.evaluate(test)
    if json:
        show_json(metrics)
    else:
        rows = [(name, f"{value:,.0f}" if name == "parameters" else f"{value:.4g}") for name, value in metrics.items()]
        show_table(f"{model.name} on {test.name}", ["metric", "value"], rows, numeric=True)


@app.command()
def predict(
    model: options.ModelFile,
    data: options.Data,
    horizon: Annotated[
        int | None, Option(min=1, metavar="N", help="Steps to forecast; by default 1, or one a future action.")
    ] = None,
    future_actions: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A table of the action columns, a row a step, from the action taken after the last observation. "
            "By default each episode's last action is held.",
        ),
    ] = None,
    observations: options.Observations = None,
    actions: options.Actions = None,
    rewards: options.Rewards = None,
    episode: options.Episode = None,
    time: options.Time = None,
    decimal: options.Decimal = None,
    json: options.Json = False,
) -> None:
    """Print forecasts from the end of each episode as CSV."""
    from qswm_hybrid.benchmark.spreadsheet import to_csv
    from qswm_hybrid.cli.forecasts import forecast_table, held_actions, planned_actions

    fitted = qswm_hybrid.QSWM.load(model.expanduser())
    layout = {"episode": episode, "time": time, "decimal": decimal}
    past = fitted.conformed(_load(data, observations, actions, rewards=rewards, like=fitted, **layout))
    planned = None if future_actions is None else planned_actions(future_actions, past, decimal)
    steps = horizon or (1 if planned is None else planned.shape[1])
    future = held_actions(data, past, steps, decimal) if planned is None else planned
    table = forecast_table(fitted, data, past, steps, future)
    if json:
        show_json({"columns": list(table), "rows": table.astype(object).to_numpy().tolist()})
    else:
        sys.stdout.buffer.write(to_csv(table))


@app.command("list")
def list_known(json: options.Json = False) -> None:
    """Show the backends, tasks and simulators."""
    from qswm_hybrid.backends import BACKENDS
    from qswm_hybrid.circuits import SIMULATORS
    from qswm_hybrid.tasks import TASKS

    known = {
        "backends": {name: {"family": each.family, "description": each.description} for name, each in BACKENDS.items()},
        "tasks": {name: {"description": task.description} for name, task in TASKS.items()},
        "simulators": {name: {"description": description} for name, description in SIMULATORS.items()},
    }
    if json:
        show_json(known)
        return
    for kind, entries in known.items():
        header = ["name", *next(iter(entries.values()))]
        show_table(kind.capitalize(), header, [(name, *entry.values()) for name, entry in entries.items()])
