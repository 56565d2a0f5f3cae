import signal
import subprocess
import sys
import time

import pytest
import torch

from qswm_hybrid import QSWM, QSWMError, load_data
from qswm_hybrid.training import resumption

TASK = "eca:rule=170,cells=4,episodes=100"
SETTINGS = {"epochs": 3, "batch_size": 32, "progress": False}


@pytest.mark.slow
@pytest.mark.parametrize("update", [30, 46, 60])
def test_a_stopped_fit_ends_with_the_weights_of_an_undisturbed_one(update, tmp_path, kill_at):
    data = load_data(TASK)
    path = tmp_path / "state"
    whole = QSWM("complex")
    resumed = QSWM("complex")
    expected = whole.fit(data, **SETTINGS)
    calls = kill_at(update)
    with pytest.raises(SystemExit):
        QSWM("complex").fit(data, checkpoint=path, **SETTINGS)
    with pytest.raises(QSWMError, match="not a checkpoint of a training with this data"):
        QSWM("complex").fit(data[1:], checkpoint=path, **SETTINGS)
    with pytest.raises(QSWMError, match="unfinished training"):
        QSWM.load(path)

    log = resumed.fit(data, checkpoint=path, **SETTINGS)
    assert len(calls) == 3 * 45 + 1
    assert (log.train_loss, log.validation_loss) == (expected.train_loss, expected.validation_loss)
    assert all(map(torch.equal, resumed.state_dict().values(), whole.state_dict().values()))
    assert not path.exists()


def test_ctrl_c_in_the_first_epoch_keeps_what_was_learned(kill_at):
    data, model = load_data(TASK), QSWM("classical")
    kill_at(40, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(data, **SETTINGS)
    assert model.evaluate(data)["accuracy"] > 0.95


@pytest.mark.slow
def test_the_command_resumes_after_a_kill_and_saves_on_ctrl_c(tmp_path):
    out, state = tmp_path / "model.qswm", tmp_path / "model.qswm.checkpoint"
    QSWM("linear").build_for(load_data(TASK)).save(out)
    earlier = out.read_bytes()
    program = (
        "from qswm_hybrid.training import resumption as r; r.INTERVAL = 0.3; import "
        "qswm_hybrid.cli as c; c.main()"
    )
    command = [
        sys.executable,
        "-c",
        program,
        "fit",
        TASK,
        "--backend",
        "linear",
        "--epochs",
        "9999",
        "--out",
        out,
    ]
    updates = [0]
    for stop in (signal.SIGKILL, signal.SIGINT):
        written = state.exists() and state.read_bytes()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while process.poll() is None and (state.exists() and state.read_bytes()) == written:
                time.sleep(0.05)
            process.send_signal(stop)
            told = process.communicate()[1]
        updates.append(resumption.read_checkpoint(state)[1]["progress"]["tally"]["updates"])
    assert (process.returncode, out.read_bytes()) == (130, earlier)
    assert "Going on from" in told
    assert updates[0] < updates[1] < updates[2]
    assert QSWM.load(tmp_path / "model.interrupted.qswm").calibrated
