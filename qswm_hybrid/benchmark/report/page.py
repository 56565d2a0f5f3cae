"""One HTML page of sections, with its pictures inside it."""

import base64
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from qswm_hybrid.benchmark.running.runs import UNTRAINED
from qswm_hybrid.pictures.drawing import png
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


def _png(figure: Callable[[], Figure]) -> str:
    return base64.b64encode(png(figure, dpi=150)).decode()


def page(title: str, sections: Iterable[Section], key: str = "") -> str:
    """One HTML page that needs no other file, in which every title, text and cell stays text."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters["png"] = _png
    template = environment.from_string(
        files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    )
    return template.render(
        title=title, key=key, sections=sections, trivial=UNTRAINED, version=__version__
    )
