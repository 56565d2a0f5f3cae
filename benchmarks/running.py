"""What the scripts share: the option `--tiny`, peers that may be missing, and child processes."""

import argparse
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from typing import Any

# The settings of `fit` in a tiny run.
BRIEF: dict[str, Any] = {"epochs": 1, "restarts": 0, "sweeps": 1}


def parsed(parser: argparse.ArgumentParser, **tiny_defaults: Any) -> argparse.Namespace:
    """Read the command line, on which `--tiny` also makes these values the defaults."""
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument(
        "--tiny", action="store_true", help="check that the script runs; its figures mean nothing"
    )
    if parser.parse_args().tiny:
        parser.set_defaults(**tiny_defaults)
    return parser.parse_args()


def with_keys(task: str, keys: str) -> str:
    """Return the name of a task with further keys."""
    return task + ("," if "=" in task else ":") + keys


def has_peer(module: str, remedy: str, tiny: bool) -> bool:
    """Return whether a peer is installed. Only a tiny run goes on without it."""
    if find_spec(module):
        return True
    if not tiny:
        sys.exit(f"{module} is missing. Run `{remedy}`.")
    print(f"{module} is missing, so its side is left out.")
    return False


def in_child(function: Callable[..., Any], *given: Any, fork: bool) -> Any:
    """Call a function in a process of its own. A fork saves the time of the imports."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork" if fork else "spawn")) as child:
        return child.submit(function, *given).result()
