"""Time and peak memory of loading a long CSV, and the memory of training on it.

Run with `python benchmarks/large_table.py [ROWS]`, which also takes ten times as many rows. Each
case has a process of its own, whose memory after a small fit is taken off. Memory is steady once
updates run, so each fit is stopped after five seconds, as by Ctrl-C, which includes one validation.
The times are the least of three, in CPU seconds.
"""

import argparse
import resource
import signal
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from running import in_child, parsed
from scipy.signal import lfilter

from qswm_hybrid import QSWM, load_data


def write(path: Path, rows: int, dated: bool) -> None:
    generator = np.random.default_rng(0)
    pump = generator.normal(size=rows)
    level = lfilter([0, 0.1], [1, -0.9], pump)
    table = pd.DataFrame({"time": range(rows), "pump": pump.round(6), "level": level.round(6)})
    if dated:
        table["time"] = pd.date_range("2020-01-01", periods=rows, freq="min")
        table["mode"] = generator.choice(["idle", "heat", "cool"], rows)
    table.to_csv(path, index=False)


def seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, timer=time.process_time, repeat=3, number=1))


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts in KiB


def measure(small: Path, path: Path, dated: bool, history: int, tiny: bool) -> str:
    torch.set_num_threads(1)
    columns = {"observations": ["level"], "actions": ["pump", "mode"] if dated else ["pump"]}
    QSWM(history=history).fit(load_data(small, **columns), epochs=1, progress=False)
    before = peak()
    data = load_data(path, **columns)
    loaded = peak() - before
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2 if tiny else 5)
    with suppress(KeyboardInterrupt):
        QSWM(history=history).fit(data, progress=False)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    trained = peak() - before
    ours = seconds(lambda: load_data(path, **columns))
    ratio = ours / seconds(lambda: pd.read_csv(path))
    return f"{ours:.2f} | {ratio:.1f} | {loaded:.0f} | {trained:.0f}"


def main(rows: int, tiny: bool) -> None:
    print(
        "rows | columns | file, MiB | history | load, CPU s | times pandas.read_csv | "
        "peak loaded, MiB | peak trained, MiB"
    )
    cases = [(rows, False, 8), (rows, False, 128), (rows, True, 8), (10 * rows, False, 8)]
    with tempfile.TemporaryDirectory() as folder:
        small, path = Path(folder, "small.csv"), Path(folder, "large.csv")
        for count, dated, history in cases:
            write(small, min(rows, 2000), dated)
            in_child(write, path, count, dated, fork=tiny)
            found = in_child(measure, small, path, dated, history, tiny, fork=tiny)
            columns = "dates, numbers, labels" if dated else "numbers"
            size = path.stat().st_size / 2**20
            print(f"{count:,} | {columns} | {size:.0f} | {history} | {found}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", type=int, default=1_000_000)
    main(**vars(parsed(parser, rows=500)))
