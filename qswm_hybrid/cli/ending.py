"""How the commands that run many models end: with the files that they wrote, and the runs that
failed.
"""

from pathlib import Path
from typing import Any

from typer import Exit

from qswm_hybrid.cli.terminal import tell


def outcome(out: Path, failures: list[dict[str, Any]]) -> dict[str, Any]:
    """The keys that each such command has in its JSON."""
    from qswm_hybrid.benchmark.running.store import REPORT, RESULTS

    folder = out.expanduser()
    return {
        "failures": failures,
        "results_csv": str(folder / RESULTS),
        "report_html": str(folder / REPORT),
    }


def end(out: Path, failures: list[dict[str, Any]]) -> None:
    """Name the failed runs and the files, and exit with 1 if any run failed."""
    for failure in failures:
        tell("{model} on {task}, seed {seed} failed: {error}".format(**failure))
    tell("Wrote {results_csv} and {report_html}".format(**outcome(out, failures)))
    raise Exit(1 if failures else 0)
