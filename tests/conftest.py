import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

# By default Python would search the libraries' millions of objects for cycles every few seconds.
gc.set_threshold(100_000)
torch.set_num_threads(1)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of recorded data sets, which the project doesn't ship."""
    if not os.environ.get("QSWM_DATA"):
        pytest.skip("QSWM_DATA doesn't name the folder of recorded data")
    return Path(os.environ["QSWM_DATA"])


@pytest.fixture
def compiled_steps(monkeypatch):
    """The number of steps in each call of the kernels."""
    from qswm_hybrid.kernels.compiled.launch import Compiled

    counts, original = [], Compiled.apply

    def counted(call, *tensors):
        _, _, held, _ = call
        counts.append(tensors[len(held)].shape[1:-1].numel())
        return original(call, *tensors)

    monkeypatch.setattr(Compiled, "apply", counted)
    return counts


@pytest.fixture
def kill_at(monkeypatch):
    """Make a fit write its checkpoint before an update and die in it, and list all updates."""
    from qswm_hybrid.dynamics.world_model import WorldModel
    from qswm_hybrid.training.resumption import Resumption

    def kill(update, error=SystemExit):
        calls, loss = [], WorldModel.loss

        def counted(self, batch):
            calls.extend([None] * self.training)
            if len(calls) == update and self.training:
                raise error
            return loss(self, batch)

        monkeypatch.setattr(WorldModel, "loss", counted)
        monkeypatch.setattr(Resumption, "due", property(lambda _: len(calls) == update - 1))
        return calls

    return kill
