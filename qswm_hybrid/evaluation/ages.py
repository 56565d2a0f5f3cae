"""How well a forecaster follows a renewal process to ages that its data hardly ever reached."""

from typing import cast

import torch
from torch import Tensor

from qswm_hybrid.evaluation.forecaster import Forecaster

TICK_ERROR = "tick_error"
# The ages that each score is the mean over. An age is the number of ticks since a run began.
BANDS = {
    TICK_ERROR: slice(10, 60),
    f"{TICK_ERROR}[10-19]": slice(10, 20),
    f"{TICK_ERROR}[20-59]": slice(20, 60),
}
_OPENING = 8  # empty runs, in which a state forgets how it started


def tick_chances(forecaster: Forecaster) -> Tensor:
    """Return the forecast chance of one more tick, at each age from 0 to 59."""
    belief = forecaster.observe(torch.zeros(1, max(_OPENING, forecaster.history), dtype=torch.long))
    chances = []
    for _ in range(BANDS[TICK_ERROR].stop):
        chances.append(cast(Tensor, forecaster.predict(belief, probabilities=True))[0, 1])
        belief = forecaster.observe(torch.ones(1, 1, dtype=torch.long), belief=belief)
    return torch.stack(chances).double().cpu()


def tick_errors(forecaster: Forecaster, true_model: Forecaster) -> dict[str, float]:
    """Return the mean absolute error in the chance of a tick, over each of the `BANDS` of ages."""
    errors = (tick_chances(forecaster) - tick_chances(true_model)).abs()
    return {name: float(errors[ages].mean()) for name, ages in BANDS.items()}
