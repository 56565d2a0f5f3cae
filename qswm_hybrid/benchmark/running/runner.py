"""Spreading runs over local worker processes, or over a Dask cluster."""

import os
import pickle
import threading
import warnings
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any, TypeAlias

import psutil
from joblib import cpu_count
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from qswm_hybrid.benchmark.running.runs import Result, Run, execute
from qswm_hybrid.benchmark.running.shipping import (
    execute_packed,
    pack_run,
    packed_parts,
    require_unpackable,
)
from qswm_hybrid.support.errors import QSWMError

Finished: TypeAlias = Generator[tuple[int, list[Result]]]

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_CONNECT_SECONDS = 10


def execute_all(runs: Sequence[Run], workers: int | None, scheduler: str | None) -> Finished:
    """Start the runs in order, and yield each one's position and results as it finishes.

    `workers` defaults to the cores that this process may use. With one, the runs stay in this
    process. With a `scheduler`, they go to its Dask cluster.
    """
    workers = min(workers or cpu_count(), len(runs))
    if runs and scheduler:
        yield from _on_cluster(runs, scheduler)
    elif workers > 1:
        yield from _in_workers(runs, workers)
    else:
        yield from enumerate(map(execute, runs))


def _results(future: Any, run: Run, death: type[BaseException]) -> list[Result]:
    """What a worker gave, or a failed result if it raised, or died with an error of this type."""
    error = future.exception()
    if isinstance(error, death):
        return [run.result(error="The worker process died, perhaps for lack of memory.")]
    return [run.result(error=f"{type(error).__name__}: {error}")] if error else future.result()


def _end_with(parent: int) -> None:
    """A killed parent can't stop its workers, which would wait for work for ever."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _worker() -> ProcessPoolExecutor:
    """A pool breaks as a whole when one of its processes dies, so each worker is a pool of its own.

    Unlike multiprocessing, loky doesn't import the caller's script again, which therefore needs no
    `__main__` guard.
    """
    # loky replaces a worker whose memory has grown, and warns of that though no run is lost.
    warnings.filterwarnings("ignore", "A worker stopped while", module="joblib")
    return ProcessPoolExecutor(1, env=_ONE_THREAD, initializer=_end_with, initargs=(os.getpid(),))


def _in_workers(runs: Sequence[Run], count: int) -> Finished:
    parts, waiting = packed_parts(runs), deque(enumerate(runs))
    workers, idle = [_worker() for _ in range(count)], list(range(count))
    busy: dict[Future[list[Result]], tuple[int, int]] = {}
    try:
        if parts:
            workers[0].submit(require_unpackable, parts).result()
        while waiting or busy:
            while waiting and idle:
                slot, (position, run) = idle.pop(), waiting.popleft()
                busy[workers[slot].submit(execute_packed, run.task, pack_run(run))] = slot, position
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                slot, position = busy.pop(future)
                if future.exception():
                    workers[slot].shutdown()
                    workers[slot] = _worker()
                idle.append(slot)
                yield position, _results(future, runs[position], BrokenProcessPool)
    finally:
        for worker in workers:
            worker.shutdown(kill_workers=True)


def _on_cluster(runs: Sequence[Run], scheduler: str) -> Finished:
    """Data and results travel through the scheduler. A lost worker's runs go to the others."""
    packed_parts(runs)
    try:
        import dask
        from distributed import Client, KilledWorker, as_completed

        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ImportError:
        remedy = "Install it with: pip install 'qswm-hybrid[dask]'"
        raise QSWMError(f"A scheduler needs Dask. {remedy}") from None
    except (OSError, ValueError) as error:
        raise QSWMError(f"Can't reach a Dask scheduler at {scheduler!r}: {error}") from None
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        # Scattered data is lost with its worker. The result of a call is made again from the
        # scheduler's copy.
        tasks = {id(run.task): run.task for run in runs}
        sent = {
            number: client.submit(pickle.loads, pickle.dumps(task), pure=False)
            for number, task in tasks.items()
        }
        positions = {}
        for place, run in enumerate(runs):
            arguments = sent[id(run.task)], pack_run(run)
            positions[client.submit(execute_packed, *arguments, pure=False, priority=-place)] = (
                place
            )
        for future in as_completed(positions, loop=client.loop):
            yield positions[future], _results(future, runs[positions[future]], KilledWorker)
