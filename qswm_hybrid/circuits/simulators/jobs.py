"""Sending jobs that a device accepts, trying again after a passing failure, and losing none."""

import math
import re
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.providers import JobError, JobTimeoutError

from qswm_hybrid.support.errors import QSWMError

MOST_EXECUTIONS = 10**7
"""Circuits times shots in one job, as https://quantum.cloud.ibm.com/docs/guides/job-limits has it.
"""

PAUSES = (1.0, 4.0, 10.0)  # seconds before each further try
_MOST_KEPT = 2**27  # bytes of finished jobs
_MOST_KEPT_JOBS = 4096
_PASSING = re.compile("temporar|try again|unavailable|timed out|too many requests", re.IGNORECASE)


def shares(rows: int, shots: int, most_rows: int | None) -> Iterator[tuple[slice, int]]:
    """Yield the rows and the shots of each job."""
    size = max(1, min(MOST_EXECUTIONS // shots, most_rows or rows))
    for first in range(0, rows, size):
        for taken in range(0, shots, MOST_EXECUTIONS):
            yield slice(first, first + size), min(MOST_EXECUTIONS, shots - taken)


class Jobs:
    """The jobs of the sampler with this `name`.

    When one fails for good, the outcomes of those before it are set aside. Each then answers the
    same job once, so a call that is repeated sends only what is missing. A job that was still
    waited for is asked again.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._finished: dict[Hashable, np.ndarray] = {}
        self._set_aside: dict[Hashable, np.ndarray] = {}
        self._unanswered: dict[Hashable, Any] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Jobs":
        """A copy of a model has sent no jobs yet."""
        return Jobs(self._name)

    def outcomes(
        self, key: Hashable, submit: Callable[[], Any], read: Callable[[Any], np.ndarray]
    ) -> np.ndarray:
        """Give what `read` makes of the result of a job, which `key` tells from all others."""
        # A job that comes again starts another call, which must not get the earlier call's shots.
        while key in self._finished:
            self._finished.popitem()
        if (bits := self._set_aside.pop(key, None)) is None:
            try:
                bits = read(self._result(key, submit))
            except (QSWMError, KeyboardInterrupt):
                self._set_aside = dict(self._finished)
                raise
        self._finished[key] = bits
        while len(self._finished) > _MOST_KEPT_JOBS or (
            sum(each.size for each in self._finished.values()) > _MOST_KEPT
        ):
            del self._finished[next(iter(self._finished))]
        return bits

    def _result(self, key: Hashable, submit: Callable[[], Any]) -> Any:
        pauses = list(PAUSES)
        while True:
            try:
                if key not in self._unanswered:
                    self._unanswered[key] = submit()
                result = self._unanswered[key].result()
            except Exception as error:  # each provider has errors of its own
                job: Any = self._unanswered.get(key)
                is_cut_off = _is_cut_off(error)
                # A job that we only lost touch with may have run, and been paid for.
                if not is_cut_off or _has_failed(job):
                    self._unanswered.pop(key, None)
                passes = is_cut_off or isinstance(error, JobError) or _PASSING.search(str(error))
                if not (passes and pauses):
                    which = f"job {job.job_id()}" if hasattr(job, "job_id") else "a job"
                    tries = 1 + len(PAUSES) - len(pauses)
                    raise QSWMError(
                        f"{self._name} could not run {which}{f' in {tries} tries' * (tries > 1)}. "
                        f"{type(error).__name__}: {error} The jobs that finished are kept, so the "
                        "same call on this model sends only the others."
                    ) from error
                time.sleep(pauses.pop(0))
            else:
                del self._unanswered[key]
                return result


def _is_cut_off(error: BaseException | None) -> bool:
    """Whether the network or the service gave way, here or in what caused this error."""
    if error is None:
        return False
    status = getattr(error, "status_code", None)
    is_busy = isinstance(status, int) and (status in (408, 429) or status >= 500)
    # By name, as `requests` has classes of its own for these.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    is_lost = bool(kinds & {"ConnectionError", "TimeoutError", "Timeout"})
    return is_busy or is_lost or isinstance(error, JobTimeoutError) or _is_cut_off(error.__cause__)


def _has_failed(job: Any) -> bool:
    try:
        return str(job.status()).endswith("ERROR")
    except Exception:  # noqa: BLE001, as it is still out of reach
        return False


class InRange:
    """A circuit whose `rzz` gates turn by 0 to pi / 2 alone, as IBM's fractional gates must.

    Up to a phase, rzz(x + pi) is rzz(x) with a Z on each qubit, and rzz(-x) is rzz(x) between two
    X gates on one qubit. Those gates are rotations by 0 or pi, so one circuit serves every row.
    """

    def __init__(self, source: QuantumCircuit) -> None:
        self._angles = [each.params[0] for each in source.get_instructions("rzz")]
        # Qiskit orders parameters by name, so these come after the "x" of the circuit's own.
        added = iter(ParameterVector("y", 3 * len(self._angles)))
        self.circuit = source.copy_empty_like()
        for each in source.data:
            if each.name != "rzz":
                self.circuit._append(each)
                continue
            turn, flip, phase = next(added), next(added), next(added)
            self.circuit.rz(phase, each.qubits)
            self.circuit.rx(flip, each.qubits[0])
            self.circuit.rzz(turn, *each.qubits)
            self.circuit.rx(flip, each.qubits[0])

    def values(self, rows: np.ndarray) -> np.ndarray:
        """Give the values of the circuit's parameters, for rows of the source's `x`."""
        turns = np.array([[_value(angle, row) for angle in self._angles] for row in rows])
        halves = np.round(turns / math.pi)
        rest = turns - math.pi * halves
        added = [abs(rest).clip(max=math.pi / 2), math.pi * (rest < 0), math.pi * (halves % 2)]
        kept = [each.index for each in self.circuit.parameters if each.vector.name == "x"]
        return np.hstack([rows[:, kept], np.stack(added, -1).reshape(len(rows), -1)])


def _value(angle: Any, row: np.ndarray) -> float:
    values = {slot: float(row[slot.index]) for slot in getattr(angle, "parameters", ())}
    return float(angle.bind(values) if values else angle)
