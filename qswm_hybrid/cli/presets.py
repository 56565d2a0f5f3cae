"""The commands that run the library's own experiments: suite and paper."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import qswm_hybrid
from qswm_hybrid.cli import options
from qswm_hybrid.cli.ending import end, outcome
from qswm_hybrid.cli.options import model_list, names
from qswm_hybrid.cli.terminal import printable, show_frame, show_json

if TYPE_CHECKING:
    import pandas as pd


def suite(
    out: options.Folder = Path("results/suite"),
    quick: Annotated[
        bool, Option("--quick", help="Three tasks and three seeds, in a few minutes.")
    ] = False,
    tasks: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="The only tasks to run, as in rule110,recall,ising-chain."),
    ] = None,
    seeds: Annotated[
        int | None,
        Option(metavar="N", help="The most seeds that an undecided cell gets; by default 16."),
    ] = None,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="A folder to search for recorded systems and processors."),
    ] = None,
    models: Annotated[
        list[str] | None,
        Option(
            metavar="A,B", help="Models to add, each perhaps with settings, as in channel:dim=8."
        ),
    ] = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    json: options.Json = False,
) -> None:
    """Run the standard tasks, and map where a quantum latent wins, ties or loses."""
    found = qswm_hybrid.suite(
        out,
        quick=quick,
        tasks=names(tasks),
        seeds=seeds,
        data=data,
        models=model_list(models),
        workers=workers,
        scheduler=scheduler,
    )
    failures = found.results.attrs["failures"]
    if json:
        show_json(
            {"map": found.map.to_dict("records"), "notes": found.notes} | outcome(out, failures)
        )
    else:
        _show_map(found.map)
    end(out, failures)


def _show_map(cells: "pd.DataFrame") -> None:
    from qswm_hybrid.benchmark.standard.standings import KEY, OPEN, as_grid

    show_frame("Each family against the best classical rival", as_grid(cells))
    print(KEY)
    if (cells["standing"] == OPEN).any():
        print(
            "Undecided means that these seeds show neither a difference nor a tie.\n"
            "More --seeds may decide it, unless the errors on one record wander."
        )
    for cell in cells[cells["ingredients"] != ""].itertuples():
        print(
            printable(f"On {cell.task}, {cell.model} was shown to gain from: {cell.ingredients}.")
        )


def paper(
    out: options.Folder = Path("results/paper"),
    quick: Annotated[
        bool, Option("--quick", help="A small version, to check that everything runs.")
    ] = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    json: options.Json = False,
) -> None:
    """Run the paper's experiments, and set our numbers beside its own."""
    from qswm_hybrid.benchmark.paper import FAILED_RUNS, reproduce

    tables = reproduce(out.expanduser(), quick=quick, workers=workers, scheduler=scheduler)
    rows = {title: table.to_dict("records") for title, table in tables.items()}
    failures = rows.get(FAILED_RUNS, [])
    if json:
        show_json({"tables": rows} | outcome(out, failures))
    else:
        for title, table in tables.items():
            show_frame(title, table)
    end(out, failures)
