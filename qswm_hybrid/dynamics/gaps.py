"""How long values have been missing, and the error that this adds to a forecast."""

import torch
from torch import Tensor, nn

from qswm_hybrid.dynamics.baseline import Baseline
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.networks.codecs import NEVER_SEEN, Codec

FORGETTING = 20  # observations, in which a filter forgets its start
# In standard deviations, how far apart two unrelated values are.
_UNRELATED = 2**0.5


def steps_since(before: Tensor, events: Tensor) -> Tensor:
    """Count the steps since the last of some `events`, (..., time), before each and after all."""
    times = torch.arange(events.shape[-1] + 1, device=events.device)
    events = nn.functional.pad(events, (1, 0))
    return times - torch.where(events, times, -before[..., None]).cummax(-1).values


def gaps_after(
    present: Tensor, baseline: Baseline | None, belief: Belief | None = None
) -> list[Tensor]:
    """Return a belief's `informed`, `absence` and `ages` after each of some observations.

    `present` is (rows, time, elements), and the results have time as axis 1 too. Without a
    `belief` before the observations, they open an episode.
    """
    present = present.mT
    ages = torch.where(present[..., :1], 0, NEVER_SEEN)
    informed, absence = ages.new_zeros(1), torch.full_like(ages[..., 0], NEVER_SEEN)
    if belief is not None:
        informed = belief.informed
        absence = absence if belief.absence is None else belief.absence
        ages = torch.zeros_like(ages) if belief.ages is None else belief.ages
    later = steps_since(ages[..., -1], present)
    came_back = present & (later[..., :-1] > FORGETTING)
    informed = 1 + steps_since(informed - 1, came_back)[..., 1:]
    last_return = (came_back * torch.arange(1, later.shape[-1], device=later.device)).cummax(-1)
    absence = torch.cat([absence[..., None], later], -1).gather(-1, last_return.values)
    lags = baseline.lags if baseline else 1
    ages = torch.cat([ages.expand(-1, -1, lags)[..., 1:], later[..., 1:]], -1)
    return [each.transpose(1, 2) for each in (informed, absence, ages.unfold(-1, lags, 1))]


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
