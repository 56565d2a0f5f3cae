"""One HTML page of sections, with its pictures inside it."""

import base64
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from qswm_hybrid.benchmark.running.runs import UNTRAINED
from qswm_hybrid.benchmark.running.store import REPORT
from qswm_hybrid.pictures.drawing import png
from qswm_hybrid.support.files import write_atomically
from qswm_hybrid.support.version import __version__


@dataclass(frozen=True)
class Section:
    """A heading and a paragraph, over `sentences` of findings, `notes`, a picture and a table.

    A section without a title continues the one before it. `figure` is called as the page is made,
    under Matplotlib's default settings, so that the caller's own, such as text.usetex, can't
    reinterpret names. `numeric` aligns the table to the right.
    """

    title: str
    text: str
    table: pd.DataFrame | None = None
    numeric: bool = False
    figure: Callable[[], Figure] | None = None
    sentences: Sequence[str] = ()
    notes: Sequence[str] = ()


def write_report(folder: Path, title: str, sections: Iterable[Section], key: str = "") -> None:
    """Write a page that needs no other file, in which every title, text and cell stays text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["png"] = lambda figure: base64.b64encode(png(figure, dpi=150)).decode()
    page = environment.get_template("report.html").render(
        title=title, key=key, sections=sections, trivial=UNTRAINED, version=__version__
    )
    write_atomically(folder / REPORT, page.encode())
