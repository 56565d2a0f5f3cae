"""The error that missing values add to a forecast, beyond that of its distance ahead."""

import torch
from torch import Tensor

from qswm_hybrid.dynamics.baseline import Baseline
from qswm_hybrid.networks.codecs import NEVER_SEEN, Codec

FORGETTING = 20  # observations, in which a filter forgets its start
# In standard deviations, how far apart two unrelated values are.
_UNRELATED = 2**0.5


def doubt_of_gaps(
    codec: Codec, baseline: Baseline | None, ages: Tensor, outputs: Tensor, ahead: Tensor
) -> Tensor:
    """Return the further error of each of a rollout's `outputs`, from its belief's `ages`.

    An element that has been missing is forecast from as far back as its own last value. The other
    elements may tell more of it, so this errs on the wide side.
    """
    ages = codec.entries(ages.mT)
    steps = torch.arange(ahead.shape[1], device=ahead.device)
    doubt = torch.zeros_like(outputs)
    for entries, part in codec.real_parts():
        usual = part.deviation(ahead[:, :1] + steps).square()
        distance = ages[:, -1:, entries] + steps[:, None]
        own = part.deviation_of_each(distance).square()
        # Without any value, the error is at least the spread of the data, which is 1 here.
        own = own.where(distance < NEVER_SEEN, own.clamp(min=1))
        variance = (own - usual).clamp(min=0)
        if baseline is not None and baseline.season:
            back = _looked_back(ages[..., entries], steps % baseline.season, baseline.changes)
            stand_in = part.deviation_of_each((back - 1).clamp(min=0))
            variance += (stand_in.where(back < NEVER_SEEN, _UNRELATED) * (back > 0)).square()
        doubt[..., entries] = variance.sqrt() * part.level(outputs[..., entries])
    return doubt


def _looked_back(ages: Tensor, phases: Tensor, changes: bool) -> Tensor:
    """Return the greatest age among the levels that each step's season takes its value from.

    A gap at the end of the history counts as 0, since the distance ahead covers it.
    """
    lags = ages.shape[1]
    ages = ages * (torch.arange(lags, device=ages.device)[:, None] < lags - ages[:, -1:])
    if not changes:
        return ages[:, phases]
    # Every step then also looks back to the oldest level, which is a season before the last row.
    return ages[:, 1 + phases].maximum(ages[:, :1])
