"""Measuring how far off a trained model's real-valued forecasts are, so that its intervals hold
what they say.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from qswm_hybrid.data import Trajectories, Windows
from qswm_hybrid.data.sites import to_sites
from qswm_hybrid.data.validation import hold_out
from qswm_hybrid.dynamics.physical import Expectations
from qswm_hybrid.dynamics.steering import Steered
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.networks.mixtures import Mixture
from qswm_hybrid.networks.optimiser import Optimiser
from qswm_hybrid.networks.reals import Reals
from qswm_hybrid.networks.spread import BRANCHES, Layers, situation
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.judging import rollouts, warm_up

REACH = 64  # steps ahead at which errors are measured; past them a power law takes over
MOST_ELEMENTS = 64  # whose errors may depend on the state
_VALUES = 2**21
_WINDOWS = 4096
_HASTY_WINDOWS = 256
_FEWEST_STEPS = 2**16
_HIDDEN = 16
_BATCH = 512
_UPDATES = 600
_LEVEL = 0.95
_LEVEL_POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)
_RECALIBRATION_STEPS = 2048  # of rollouts, where steps are costly
_FEWEST_TARGETS = 40  # so that each half can show an error that one value in 20 exceeds
_MARGIN = 0.01  # nats a value, by which a mixture must beat one Gaussian


class Errors(NamedTuple):
    """Forecasts one below another: their steps `ahead` from 0, their `situations`, and each entry's
    error or NaN.
    """

    ahead: Tensor
    situations: Tensor
    misses: Tensor
    outputs: Tensor

    def rows(self, chosen: Tensor) -> "Errors":
        return Errors(*(each[chosen] for each in self))

    def levelled(self, codec: Reals) -> "Errors":
        """Return the errors as they would be at the mean level."""
        return self._replace(misses=self.misses / codec.level(self.outputs))


def _errors(core: WorldModel, data: Trajectories, lead: int, steps: int) -> Errors:
    """From about so many steps of rollouts, each after `lead` observations or more."""
    codec, found = core.observations, []
    reach = max(1, min(max(REACH, codec.horizon), int(data.lengths.max()) - lead, steps // 16))
    limit = min(_WINDOWS, steps // reach, _VALUES // (reach * data.flat_observations[0].numel()))
    for batch, rollout in rollouts(core, data, lead, reach, max(16, limit)):
        targets = to_sites(batch.targets, core.encoder.lattice_axes)
        misses = codec.encode(targets, rollout.outputs.dtype) - rollout.outputs
        misses = misses.where(codec.entries(codec.present(targets)), torch.nan)
        kept = batch.mask.repeat_interleave(rollout.lattice.numel(), 0) & (rollout.ahead < reach)
        inputs = situation(rollout.features, rollout.outputs, rollout.ahead)
        inputs = inputs[..., : 0 if codec.size > 16 * MOST_ELEMENTS else None]
        found.append(Errors(rollout.ahead, inputs, misses, rollout.outputs).rows(kept))
    return Errors(*map(torch.cat, zip(*found, strict=True)))


def _unsettled(core: WorldModel, data: Trajectories, lead: int, steps: int) -> Tensor:
    """Return the further error of forecasts from `short_histories`, over that from `lead`.

    It takes about so many steps of rollouts, from places all over the data.
    """
    codec, reach = core.observations, min(REACH, int(data.lengths.max()) - lead)
    windows = Windows(data, lead, reach).with_targets()
    lengths = core.short_histories(1 + (lead - core.encoder.history).bit_length())
    count = min(len(windows), _HASTY_WINDOWS, max(8, steps // (reach * len(lengths))))
    batch = windows[torch.linspace(0, len(windows) - 1, count).long()].to(core.weight.device)
    counted = codec.present(batch.targets) & batch.mask[..., None]

    def variance(length: int) -> Tensor:
        start = lead - length
        belief = core.start(batch.history[:, start:], batch.past_actions[:, start:])
        outputs = core.imagine(belief, batch.actions).outputs
        return codec.errors(outputs, batch.targets).where(counted, torch.nan).nanmean(0)

    hasty = torch.stack([variance(length) for length in lengths])
    return (hasty - variance(lead)).nan_to_num().clamp(0, 1e12).sqrt()


def _variances(errors: Errors) -> Tensor:
    """The mean squared error of each element at each distance ahead.

    One without values has that of the one before.
    """
    present = ~errors.misses.isnan()
    empty = errors.misses.new_zeros(
        int(errors.ahead.max()) + 1, present.shape[1], dtype=torch.float64
    )
    totals = empty.index_add(0, errors.ahead, errors.misses.double().square().where(present, 0))
    counts = empty.index_add(0, errors.ahead, present.double())
    places = torch.arange(len(counts), device=counts.device)[:, None]
    # the longest forecasts of a short record are too few
    enough = counts >= (counts.amax(0) / 4).clamp(min=1)
    latest = torch.where(enough, places, 0).cummax(0).values
    variances = (totals / counts).gather(0, latest).nan_to_num(1, 1e12).clamp(1e-12, 1e12)
    return variances[: int(latest.max()) + 1].to(errors.misses.dtype)


def _growth(variances: Tensor) -> Tensor:
    """The power of the distance by which each variance grew over the table's last three quarters,
    from 0 to 2.
    """
    if len(variances) < 2:
        return torch.ones_like(variances)  # that of a random walk
    first = len(variances) // 4
    distances = torch.arange(first + 1, len(variances) + 1).to(variances).log()
    distances = distances - distances.mean()
    return (distances @ variances[first:].log() / distances.square().sum()).clamp(0, 2)[None]


def _surprise(mixture: Mixture, misses: Tensor) -> Tensor:
    present = ~misses.isnan()
    return -mixture.log_prob(misses.nan_to_num()).where(present, 0).sum() / present.sum().clamp(
        min=1
    )


def _picks(errors: Errors, count: int, generator: torch.Generator) -> Tensor:
    """Random rows, of which each doubling of the distance ahead has about as many as the first
    step.
    """
    weights = (1.0 + errors.ahead.cpu()) ** -1.5
    return torch.multinomial(weights, count, replacement=True, generator=generator).to(
        errors.ahead.device
    )


def _fitted(
    errors: Errors, held_out: Errors, updates: int, generator: torch.Generator
) -> Layers | None:
    """The perceptron that explains errors of variance 1 best on held-out data, if any beats one
    Gaussian there.
    """
    centre = errors.situations.mean(0)
    unit = errors.situations.std(0).nan_to_num(1).clamp(min=1e-4)
    held_out = held_out.rows(_picks(held_out, 8 * _BATCH, generator))
    inputs, elements = len(centre), errors.misses.shape[1]
    inner = (torch.randn(_HIDDEN, inputs + 1, generator=generator) / math.sqrt(inputs)).to(centre)
    # logits, offsets and widths
    starts = torch.tensor([[0, 0, 0], [-0.5, 0, 0.5], [-0.2, -0.2, -0.2]]).to(centre)
    outer = functional.pad(
        starts[:, None].expand(3, elements, BRANCHES).reshape(-1, 1), (_HIDDEN, 0)
    )
    inner, outer = nn.Parameter(inner), nn.Parameter(outer)
    optimiser = Optimiser(nn.ParameterList([inner, outer]), (0.9, 0.95), clip=1.0)

    def layers() -> Layers:
        matrix = inner[:, :-1] / unit
        return Layers(
            torch.cat([matrix, (inner[:, -1] - matrix @ centre)[:, None]], 1), outer.clone()
        )

    # One Gaussian may have any variance, since calibration would give it that.
    best = None
    least = (math.log(2 * math.pi * math.e) + held_out.misses.square().nanmean().log()) / 2
    least = least - _MARGIN
    for update, rows in enumerate(_picks(errors, updates * _BATCH, generator).split(_BATCH), 1):
        with torch.enable_grad():
            loss = _surprise(layers().mixture(errors.situations[rows]), errors.misses[rows])
        optimiser.descend(loss, 0.03 * (1 - (update - 1) / updates))
        if (
            update % 25 == 0
            and (loss := _surprise(layers().mixture(held_out.situations), held_out.misses)) < least
        ):
            best, least = layers(), loss
    return best


def _widening(
    errors: Errors, layers: Layers | None, reach: int, rows: int, generator: torch.Generator
) -> Tensor:
    """By how much the 95% intervals at each distance must widen to hold that share of these errors
    of variance 1.

    They come from so many `rows` of data. Long forecasts of those overlap, and few tell their size
    only roughly, for which Student's t allows.
    """
    from scipy.special import ndtri, stdtrit  # slow to import, and forecasts don't need it

    errors = errors.rows(
        _picks(errors, 2**22 // (128 + errors.misses.shape[1]), generator).unique()
    )
    shape = (
        Mixture.of(torch.distributions.Normal(0.0, 1.0))
        if layers is None
        else layers.mixture(errors.situations)
    )
    low, high = (
        shape.icdf(errors.misses.new_tensor(level))
        for level in ((1 - _LEVEL) / 2, (1 + _LEVEL) / 2)
    )
    needed = torch.maximum(
        errors.misses / low.clamp(max=-1e-3), errors.misses / high.clamp(min=1e-3)
    )
    if needed.shape[1] > MOST_ELEMENTS:  # too many to have a factor each
        needed = needed.flatten()[:, None]
        errors = errors._replace(ahead=errors.ahead.repeat_interleave(errors.misses.shape[1]))
    bands = (errors.ahead + 1.0).log2().ceil().long()
    factors = [needed.new_ones(needed.shape[1])]
    for band in range(math.ceil(math.log2(reach)) + 1):
        own = needed[bands == band]
        doubt = stdtrit(max(3, rows / 2**band), (1 + _LEVEL) / 2) / ndtri((1 + _LEVEL) / 2)
        found = float(doubt) * _upper_quantile(own) if len(own) else factors[-1]
        factors.append(found.where(found.isfinite(), factors[-1]).clamp(min=1))
    places = torch.arange(1.0, reach + 1, device=needed.device).log2().ceil().long()
    return torch.stack(factors[1:])[places]


def _upper_quantile(values: Tensor) -> Tensor:
    """That of each column below which a new value falls with probability `_LEVEL`, or the greatest
    of too few.
    """
    count = (~values.isnan()).sum(0)
    place = ((count + 1) * _LEVEL).ceil().long().minimum(count) - 1
    return values.sort(0).values.gather(0, place.clamp(min=0)[None])[0]


def _level_power(codec: Reals, errors: Errors) -> Tensor:
    """Return the power of its level that explains the size of each element's next error best.

    Only a quantity that keeps its sign has a level. The result has no rows if every power is 0.
    """
    nearest = errors.rows(errors.ahead == errors.ahead.min())
    mean, spread = codec.moments.to(nearest.outputs)
    keeps_sign = ((nearest.outputs * spread + mean) * mean > 0).all(0)
    losses = []
    for power in _LEVEL_POWERS:
        level = codec.level(nearest.outputs, nearest.outputs.new_full((1, codec.size), power))
        level = level.where(~nearest.misses.isnan(), torch.nan)
        size = (nearest.misses / level).abs().nanmean(0).log() + level.log().nanmean(0)
        losses.append(size.nan_to_num(0, 0, 0) + _MARGIN * 2 * (power > 0))
    powers = mean.new_tensor(_LEVEL_POWERS)[torch.stack(losses).argmin(0)] * keeps_sign
    return powers[None] if powers.any() else powers.new_zeros(0, codec.size)


def _measure(
    codec: Reals,
    errors: Errors,
    held_out: Errors | None,
    rows: int,
    updates: int,
    generator: torch.Generator,
    folds: Tensor,
) -> None:
    is_small = errors.misses.shape[1] <= MOST_ELEMENTS
    codec.level_power = _level_power(codec, errors) if is_small else codec.level_power[:0]
    errors = errors.levelled(codec)
    held_out = held_out and held_out.levelled(codec)
    variances = _variances(errors)
    growth = _growth(variances)
    optimism = (folds[torch.arange(len(variances)).clamp(max=len(folds) - 1)] / variances).clamp(
        min=1
    )
    codec.expect(variances * optimism, growth)
    held_out = held_out and held_out.rows(held_out.ahead < len(variances))
    if held_out is None or held_out.misses.isnan().all():
        return
    errors, held_out = (
        each._replace(misses=each.misses / variances[each.ahead].sqrt())
        for each in (errors.rows(errors.ahead < len(variances)), held_out)
    )
    layers = _fitted(errors, held_out, updates, generator) if updates else None
    widening = _widening(held_out, layers, len(variances), rows, generator).square()
    codec.expect(variances * widening.maximum(optimism), growth, layers)


@torch.no_grad()
def calibrate_errors(
    core: WorldModel,
    data: Trajectories,
    validation: Trajectories | None,
    steps: int,
    seed: int,
    cross_validated: Sequence[Sequence[float]] = (),
) -> None:
    """Give each real-valued forecast its distribution.

    The training errors give its variance at each distance ahead, and how its shape depends on the
    state. Where its 95% intervals then hold less than that of the validation data, they are
    widened.

    Args:
        steps: those that training has taken in all. Where steps are costly, as on Aer, a tenth as
            many are taken.
        cross_validated: the least variances, as `TrainingLog` has them. They hold the error of the
            weights, which a few rows of validation data can't show.
    """
    parts = list(core.eval().observations.real_parts())
    if not parts:
        core.errors_were_measured(core.backend)
        return
    generator = torch.Generator().manual_seed(seed)
    cheap = core.backend.flatten_state(core.backend.initial(1)) is not None
    allowance = max(steps // 20, _FEWEST_STEPS * cheap)
    lead = warm_up(core, data, validation)
    found = [
        None if part is None else _errors(core, part, lead, allowance)
        for part in (data, validation)
    ]
    skipped = lead - core.encoder.history
    rows = 0 if validation is None else int((validation.lengths - skipped).clamp(min=0).sum())
    simple = core.encoder.lattice_axes or core.observations.elements > MOST_ELEMENTS
    updates = 0 if simple else min(_UPDATES, steps // 1000 // 25 * 25)
    folds = core.weight.new_tensor(cross_validated or [[0.0] * core.observations.size])
    for entries, codec in parts:
        errors, held_out = (
            each and each._replace(misses=each.misses[:, entries], outputs=each.outputs[:, entries])
            for each in found
        )
        if errors is not None and len(errors.ahead):
            _measure(codec, errors, held_out, rows, updates, generator, folds[:, entries])
    if isinstance(core, Steered) and lead > 1:
        unsettled = _unsettled(core, data, lead, allowance)
        for entries, codec in parts:
            codec.unsettled = unsettled[..., entries].clone()
    core.errors_were_measured(core.backend)


def warmed_split(
    core: WorldModel, data: Trajectories, share: float, borrow: bool = False
) -> tuple[Trajectories, Trajectories]:
    """Return the parts of `hold_out`. The end of a record borrows the rows of a long `warm_up`."""
    kept, held_out = hold_out(data, share, core.lead, borrow)
    if len(data) == 1 and (lead := warm_up(core, kept)) > core.encoder.history:
        return hold_out(data, share, lead, borrow=True)
    return kept, held_out


@torch.no_grad()
def recalibrate(core: WorldModel, data: Trajectories, seed: int) -> None:
    """Measure a trained model's errors anew.

    One half of `data` gives their size, and the other checks it.
    """
    targets = int((data.lengths - core.lead).clamp(min=0).sum())
    if targets < _FEWEST_TARGETS:
        raise QSWMError(
            f"Measuring intervals takes {_FEWEST_TARGETS} steps or more to forecast, and "
            f"{data.name} has {targets}. Give a longer record."
        )
    if isinstance(core.observations, Expectations):
        batch = next(
            core.windows(data, core.observations.horizon).with_targets().chunks(limit=_WINDOWS)
        )
        outputs = core.imagine(core.start(batch.history, batch.past_actions), batch.actions).outputs
        squares = (
            (outputs - batch.targets.flatten(2)).square().where(batch.mask[..., None], torch.nan)
        )
        variances = squares.nanmean((0, 2))[:, None].to(outputs)
        core.observations.expect(variances, _growth(variances))
        core.errors_were_measured(core.backend)
    else:
        calibrate_errors(core, *warmed_split(core, data, 0.5), 20 * _RECALIBRATION_STEPS, seed)
