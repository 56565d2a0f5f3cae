"""The options that several commands share, and how lists are written in them."""

import csv
import re
from collections.abc import Callable
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from qswm_hybrid.support.errors import QSWMError

DATA_HELP = (
    "A table, a file of arrays or of circuits with counts, or a built-in task such as eca:rule=30."
)
DEVICE_HELP = "Where tensors live: cpu, cuda or cuda:N."

Data = Annotated[str, Argument(metavar="DATA", help=DATA_HELP)]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file written by qswm fit.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Device = Annotated[str, Option(metavar="NAME", help=DEVICE_HELP)]
Folder = Annotated[
    Path, Option(metavar="DIR", help="The folder for results.csv, report.html and finished runs.")
]
Workers = Annotated[
    int | None, Option(metavar="N", help="Processes to train in; by default one a core.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler whose workers do the training.")
]


def given(**options: Any) -> dict[str, Any]:
    """The options that were typed, so that the library's defaults stand for the rest."""
    return {name: value for name, value in options.items() if value is not None}


def refuse(typed: list[str], reason: str) -> None:
    """Raise if any of these options was typed where it has no use."""
    if typed:
        raise QSWMError(f"{reason}, so drop --{typed[0].replace('_', '-')}.")


def names(values: list[str] | None) -> list[str] | None:
    """Names from an option that is repeated or lists them with commas.

    A name with a comma goes in double quotes.
    """
    return values and [
        name.strip() for row in csv.reader(values, skipinitialspace=True) for name in row
    ]


def pairs(values: list[str] | None, option: str, form: str) -> dict[str, str] | None:
    """The value of each name, from "a=1,b=2". `form` says for a message how they are written."""
    found = {}
    for pair in names(values) or ():
        name, equals, value = map(str.strip, pair.partition("="))
        if not equals or name in found:
            raise QSWMError(f"--{option} takes {form}, each name once, and has {pair!r}.")
        found[name] = value
    return found or None


def model_list(values: list[str] | None) -> list[str] | None:
    """Models from "a,b:key=1,key=2,c": a comma starts a new one unless a key=value follows it."""
    return values and [
        model for value in values for model in re.split(r",(?![^,:]*=)", value) if model.strip()
    ]


def noise_list(values: list[str] | None) -> list[str] | None:
    """Descriptions of noise. Commas separate bare rates, and join rates that are named."""
    return values and [
        part for value in values for part in ([value] if "=" in value else value.split(","))
    ]


class Setting(NamedTuple):
    """An option that may be left out, and that goes to the library under its own name.

    Attributes:
        kind: the type of its value.
        metavar, help: what the help shows.
        read: what turns a typed value into the library's argument.
        flags: how it is typed, where that isn't its name.
    """

    kind: Any
    metavar: str | None
    help: str
    read: Callable[[Any], Any] = lambda value: value
    flags: tuple[str, ...] = ()

    def parameter(self, name: str) -> Parameter:
        """Return the parameter from which Typer makes the option."""
        option = Option(*self.flags, metavar=self.metavar, help=self.help)
        annotation: Any = Annotated[self.kind | None, option]
        return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


Group = dict[str, Setting]


def listed(text: str, *flags: str) -> Setting:
    """Return a setting that takes `names`, with this help."""
    return Setting(list[str], "A,B", text, names, flags)


def paired(option: str, form: str, example: str, text: str) -> Setting:
    """Return a setting that takes `pairs` of this `form`."""
    read = partial(pairs, option=option, form=f"{form}, as in {example}")
    return Setting(list[str], form, text, read)


def only(group: Group, *chosen: str) -> Group:
    """Return some of a group's settings."""
    return {name: group[name] for name in chosen}


def taking(**groups: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a group of options in place of each of these parameters.

    The parameter then gets a dict of the options that were typed.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(*arguments: Any, **values: Any) -> None:
            for key, group in groups.items():
                typed = given(**{name: values.pop(name, None) for name in group})
                values[key] = given(**{name: group[name].read(typed[name]) for name in typed})
            command(*arguments, **values)

        parameters = []
        for key, own in signature(command).parameters.items():
            expanded = [each.parameter(name) for name, each in groups.get(key, {}).items()]
            parameters += expanded or [own.replace(kind=Parameter.KEYWORD_ONLY)]
        run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return run

    return decorate


ROLES = {
    "observations": listed("The columns to predict."),
    "actions": listed("The columns of actions, taken after their row."),
    "known": listed("Inputs that are known for the row being forecast."),
    "rewards": Setting(str, "COLUMN", "The column of rewards."),
}
# A saved model knows its categories, so only a new one is told them.
NEW_ROLES = ROLES | {"categorical": listed("Columns whose numbers are codes.")}
LAYOUT = {
    "episode": Setting(str, "COLUMN", "The columns that tell series apart; '' for none."),
    "time": Setting(str, "COLUMN", "The columns that give the time; '' for file order."),
    "missing": Setting(
        list[str],
        "MARK",
        "A mark for a missing value, such as -999; '' for none. Repeat it for several.",
    ),
    "decimal": Setting(str, "MARK", "The decimal mark, . or , where it is ambiguous."),
    "dayfirst": Setting(
        bool,
        None,
        "The order in dates such as 01/02/2024, where it is ambiguous.",
        flags=("--dayfirst/--monthfirst",),
    ),
    "encoding": Setting(str, "NAME", "A text file's encoding, such as cp1252; by default UTF-8."),
    "pulses": Setting(str, "FILE", "For records, the table of the waveforms that they name."),
}
MODEL = {
    "ideal": paired(
        "ideal",
        "NAME=GATE",
        "Gu=X(pi/2)",
        "For counts or records, what gates without a standard name are meant to be: "
        "Gu=X(pi/2),Gv=H.",
    ),
    "drives": paired(
        "drives",
        "NAME=OPERATOR",
        "I=0.5X",
        "For lindblad, each drive's operator: 'I=0.5 X,Q=0.5 Y'.",
    ),
    "levels": Setting(int, "N", "For lindblad, each site's levels: 2 or 3."),
    "guess": paired(
        "guess", "NAME=VALUE", "ZZ=3.6", "For lindblad, values to start from: anharmonicity=-1.3."
    ),
    "fixed": paired("fixed", "NAME=VALUE", "T1=20000", "For lindblad, values to hold: T1=20000."),
    "dim": Setting(int, "N", "The size of the latent space; 2^n for a circuit."),
    "recurrent": Setting(
        bool,
        None,
        "Carry the state between observations, or read a window of the last few. By default the "
        "data decides.",
    ),
    "history": Setting(int, "N", "The observations that a forecast starts from."),
    "season": Setting(int, "N", "The steps in one season, such as 12 for months."),
    "mode": Setting(str, "NAME", "How rollouts run: latent or reencode."),
    "radius": Setting(
        int, "N", "Give each site of a lattice its own register, fed by the sites this near."
    ),
    "boundary": Setting(str, "NAME", "With --radius, the edges: periodic, zeros or open."),
    "physical": Setting(
        bool,
        None,
        "For spins: learn only the dynamics, from a known preparation.",
        flags=("--physical",),
    ),
    "effort": Setting(float, "X", "Train for this multiple of the usual number of updates."),
    "epochs": Setting(int, "N", "Passes over the training data."),
    "batch_size": Setting(int, "N", "Windows an update."),
    "learning_rate": Setting(float, "RATE", "The peak learning rate."),
}
SIMULATION = {
    "simulator": Setting(str, "NAME", "Where circuits run: a simulator from qswm list."),
    "shots": Setting(int, "N", "Samples a circuit; by default probabilities are exact."),
    "noise": Setting(str, "RATES", "Noise after each gate, as in depolarising=0.01,readout=0.02."),
}
