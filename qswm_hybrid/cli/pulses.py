"""The commands on a model of a driven device: design and suggest."""

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from qswm_hybrid.cli import options
from qswm_hybrid.cli.options import pairs
from qswm_hybrid.cli.sources import load, load_model, refuse_overwriting
from qswm_hybrid.cli.terminal import show_csv, show_json, tell
from qswm_hybrid.support.errors import QSWMError

if TYPE_CHECKING:
    from qswm_hybrid.lindblad import System


def design(
    model: options.ModelFile,
    target: Annotated[
        str, Argument(metavar="TARGET", help="A gate such as X(pi) or CNOT, or a state such as 1.")
    ],
    duration: Annotated[float, Option(metavar="TIME", help="The pulse's length.")],
    out: Annotated[Path, Option(metavar="FILE", help="The CSV file for the pulse's knots.")],
    bounds: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=SIZE",
            help=(
                "The drives to use, as in I=0.6,flux=0:2; by default all, as far as they were "
                "fitted."
            ),
        ),
    ] = None,
    knots: Annotated[
        int | None, Option(metavar="N", help="The pulse's evenly spaced knots.")
    ] = None,
    picture: Annotated[
        Path | None, Option(metavar="FILE", help="A PNG, PDF or SVG file to draw the pulse in.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Fixes the random starts.")] = 0,
    json: options.Json = False,
) -> None:
    """Design a pulse for a gate or a state, on a model of a driven device."""
    from qswm_hybrid.support.files import write_atomically
    from qswm_hybrid.support.spreadsheet import to_csv

    out, picture = out.expanduser(), picture and picture.expanduser()
    for path in filter(None, (out, picture)):
        refuse_overwriting(path, str(model))
    if picture and picture.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise QSWMError(f"--picture must end in .png, .pdf or .svg, and is {picture}.")
    limits: Any = {
        name: tuple(size.split(":")) if ":" in size else size
        for name, size in (pairs(bounds, "bounds", "NAME=SIZE, as in I=0.6") or {}).items()
    }
    system = _system(model)
    with warnings.catch_warnings(record=True) as cautions:
        pulse = system.design(target, duration, limits, knots=knots, seed=seed)
    for caution in cautions:
        tell(caution.message)
    write_atomically(out, to_csv(pulse.table))
    if picture:
        from qswm_hybrid.pictures import plot_pulse

        plot_pulse(pulse).savefig(drawn := io.BytesIO(), format=picture.suffix[1:].lower())
        write_atomically(picture, drawn.getvalue())
    if json:
        show_json(
            {
                "pulse": str(out),
                "infidelity": pulse.infidelity,
                "low": pulse.low,
                "high": pulse.high,
            }
        )
    else:
        print(
            f"Infidelity {pulse.infidelity:.3g}, with 95% from {pulse.low:.3g} to {pulse.high:.3g}."
        )
    tell(f"Wrote {out}")


@options.taking(reading=options.only(options.LAYOUT, "pulses", "decimal", "encoding"))
def suggest(
    model: options.ModelFile,
    data: Annotated[str, Argument(metavar="CANDIDATES", help="Records that could be measured.")],
    count: Annotated[int, Option(metavar="N", help="How many rows to pick.")] = 20,
    *,
    reading: dict[str, Any],
    json: options.Json = False,
) -> None:
    """Print as CSV the rows that would teach a model of records the most."""
    from qswm_hybrid.data import Records

    system = _system(model)
    rows = load(data, **reading)
    if not isinstance(rows, Records):
        raise QSWMError(f"The candidates must be records, and {rows.name} holds none.")
    show_csv(system.suggest(rows, count), json)


def _system(path: Path) -> "System":
    if (system := load_model(path).system) is None:
        raise QSWMError(f"{path} must be a lindblad model that was fitted to records.")
    return system
