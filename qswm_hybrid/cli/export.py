"""The command that writes a model's circuit to files."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from qswm_hybrid.cli import options
from qswm_hybrid.cli.sources import load, load_model, refuse_overwriting
from qswm_hybrid.cli.terminal import printable, show_json
from qswm_hybrid.support.errors import QSWMError

if TYPE_CHECKING:
    from qswm_hybrid.model import QSWM


@options.taking(reading=options.only(options.LAYOUT, "decimal"))
def export(
    model_file: options.ModelFile,
    out: Annotated[
        Path,
        Option(metavar="DIR", help="The folder for circuit.qasm, circuit.txt and circuit.json."),
    ],
    steps: Annotated[int, Option(metavar="N", help="The steps that the circuit takes.")] = 1,
    data: Annotated[
        str | None,
        Option(
            "--data", metavar="DATA", help="Start from the end of the last episode of this data."
        ),
    ] = None,
    actions: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="The values of each step's action in turn, or of one to hold."),
    ] = None,
    free: Annotated[
        bool,
        Option(
            "--free", help="Leave the angles that depend on the data or the actions as parameters."
        ),
    ] = False,
    *,
    reading: dict[str, Any],
    json: options.Json = False,
) -> None:
    """Write a model's circuit as OpenQASM 3, with a diagram and a description."""
    from qswm_hybrid import exporting

    model = load_model(model_file)
    exporting.require_exportable(model)
    if out.exists() and not out.is_dir():
        raise QSWMError(f"--out must be a folder, but {out} is a file.")
    for name in exporting.FILES:
        refuse_overwriting(out / name, data, str(model_file))
    history, past = (None, None) if data is None else _last_episode(model, data, reading)
    planned = _planned(model, actions)
    description = exporting.export(
        model, out, history, planned, steps, past_actions=past, free=free
    )
    if json:
        show_json(description)
        return
    cost = "{qubits} qubits, depth {depth:,}, {two_qubit_gates:,} two-qubit gates".format(
        **description["cost"]["circuit"]
    )
    print(
        f"Wrote {', '.join(exporting.FILES)} in {printable(out)}: {cost}. It starts from "
        f"{description['starts_from']}."
    )


def _last_episode(model: "QSWM", source: str, reading: dict[str, Any]) -> tuple[Any, Any]:
    from qswm_hybrid.data import Trajectories

    data = load(source, like=model, **reading)
    if not isinstance(data, Trajectories):
        raise QSWMError(f"--data must hold trajectories, and {source} holds none.")
    last = model.conformed(data)[len(data) - 1]
    return last.observations, last.actions


def _planned(model: "QSWM", typed: list[str] | None) -> Any:
    """Typed actions as an array (1, steps, ...). A categorical column takes its labels."""
    import numpy as np

    cells, space, columns = options.names(typed), model.action_space, model.columns
    if not cells:
        return None
    if space is None:
        raise QSWMError("The model was trained without actions, so it takes no --actions.")
    shape = space.shape or ()
    width = int(np.prod(shape))
    if len(cells) % width:
        raise QSWMError(
            f"--actions must give {width} values for each step, but it has {len(cells)}."
        )
    values: list[float] = []
    for index, cell in enumerate(cells):
        labels = columns and columns.categories.get(columns.actions[index % width])
        try:
            values.append(labels.index(cell) if labels else float(cell))
        except ValueError:
            raise QSWMError(
                f"--actions must be {' or '.join(labels or ['numbers'])}, but it has {cell!r}."
            ) from None
    return np.reshape(values, (1, -1, *shape))
