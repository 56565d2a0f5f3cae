"""Spreading runs over worker processes."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from joblib import cpu_count
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from qswm_hybrid.benchmark.runs import Record, Run, execute

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def execute_all(runs: Sequence[Run], workers: int | None = None) -> Iterator[tuple[int, list[Record]]]:
    """Yield each run's position and records as it finishes.

    `workers` defaults to the cores that this process may use. With one, the runs stay in this process.
    """
    workers = min(workers or cpu_count(), len(runs))
    return enumerate(map(execute, runs)) if workers == 1 else _in_workers(runs, workers)


def _worker() -> ProcessPoolExecutor:
    # A pool breaks as a whole when one of its processes dies, so each worker is a pool of its own. Unlike
    # multiprocessing, loky doesn't import the caller's script again, which therefore needs no `__main__` guard.
    return ProcessPoolExecutor(max_workers=1, env=_ONE_THREAD)


def _in_workers(runs: Sequence[Run], workers: int) -> Iterator[tuple[int, list[Record]]]:
    waiting = deque(range(len(runs)))
    pools = [_worker() for _ in range(workers)]
    idle = list(range(workers))
    busy: dict[Future[list[Record]], tuple[int, int]] = {}
    try:
        while waiting or busy:
            while waiting and idle:
                slot, position = idle.pop(), waiting.popleft()
                busy[pools[slot].submit(execute, runs[position])] = slot, position
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                slot, position = busy.pop(future)
                idle.append(slot)
                try:
                    records = future.result()
                except BrokenProcessPool:
                    pools[slot].shutdown()
                    pools[slot] = _worker()
                    records = [runs[position].record(error="The worker process died, perhaps for lack of memory.")]
                yield position, records
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=True)
