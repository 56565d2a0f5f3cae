"""The forecasters that a task of trajectories scores without a training run."""

from contextlib import suppress

from qswm_hybrid.benchmark.running import runs
from qswm_hybrid.benchmark.running.specs import Protocol
from qswm_hybrid.benchmark.tasks.scoring import ForecastScoring
from qswm_hybrid.data.spaces import has_reals
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.evaluation.trivial import Constant, LastSeason, LastValue, UnsuitedError
from qswm_hybrid.model import QSWM
from qswm_hybrid.model.count_table import CountTable
from qswm_hybrid.model.ridge import LiftedRidge, PreparedRidge, Ridge
from qswm_hybrid.training.calibration import calibrate_errors
from qswm_hybrid.training.regression import calibration_steps


def untrained_forecasters(task: ForecastScoring, protocol: Protocol) -> dict[str, Forecaster]:
    """Return the trivial predictors, the regressions that suit the data, and any true model."""
    train = task.train
    gaps = any(data.has_gaps for data in (task.test, *task.shifted.values()))
    given = train, task.lead, task.lattice_axes
    validation = task.validation or protocol.validation or 0.1
    rows: dict[str, Forecaster] = {
        runs.LAST_VALUE: LastValue(*given, gaps=gaps),
        runs.CONSTANT: Constant(*given, gaps=gaps),
    }
    if task.season:
        rows[runs.LAST_SEASON] = LastSeason(*given, season=task.season)
    if has_reals(train.observation_space):
        for trivial in rows.values() if train.lengths.max() > task.lead else ():
            calibrate_errors(trivial.built, train, None, calibration_steps(train), 0)
        rows[runs.RIDGE] = Ridge(*given, validation=validation)
    with suppress(UnsuitedError):
        if runs.RIDGE not in rows:
            rows[runs.COUNT_TABLE] = CountTable(*given, validation=validation, gaps=gaps)
        elif task.from_start and train.action_space is None and not task.lattice_axes:
            rows[runs.LIFTED_RIDGE] = PreparedRidge(train, task.lead, validation=validation)
        else:
            rows[runs.LIFTED_RIDGE] = LiftedRidge(*given, validation=validation)
    if task.test.truth is not None:
        rows[runs.TRUE_MODEL] = QSWM.from_process(task.test.truth)
    return rows
