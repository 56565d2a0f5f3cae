"""Holding out a part of some trajectories, so that both parts have something to forecast."""

import torch
from torch import Tensor

from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.support.errors import QSWMError


def hold_out(
    data: Trajectories, share: float, lead: int, borrow: bool = False
) -> tuple[Trajectories, Trajectories]:
    """The part that trains and the part that validates, for a model that sees `lead` observations
    before a target.

    They are those of `data.split` wherever both of those have a target. Otherwise the last `share`
    of the targets that are present is held out: as whole episodes or, where only one has any, as
    the end of that one. With `borrow`, the end of a single record always takes its history from the
    rows before it.
    """
    splits = data.lengths.sum() > 1 and not (borrow and len(data) == 1)
    usual = [
        part
        for part in (data.split(1 - share) if splits else ())
        if targets_after(part, lead).any()
    ]
    kept, held_out = usual if len(usual) == 2 else _by_targets(data, share, lead)
    held_out.name = f"the validation part of {data.name}"
    return kept, held_out


def targets_after(data: Trajectories, lead: int) -> Tensor:
    """The values of each row that can be forecast: those that are present, after the first `lead`
    of an episode.
    """
    counts = data.value_counts
    times = torch.arange(len(counts)) - data.offsets.repeat_interleave(data.lengths)
    return counts * (times >= lead)


def _by_targets(data: Trajectories, share: float, lead: int) -> tuple[Trajectories, Trajectories]:
    targets = targets_after(data, lead)
    if targets.count_nonzero() < 2:
        raise _too_little(data, lead, int(targets.count_nonzero()))
    episodes = torch.arange(len(data))
    totals = torch.zeros_like(episodes).index_add(
        0, episodes.repeat_interleave(data.lengths), targets
    )
    if totals.count_nonzero() > 1:
        held = _last(totals, share)
        return data[episodes[~torch.isin(episodes, held)]], data[held]
    record = totals.argmax()[None]
    rows = _last(targets, share) - data.offsets[record]
    cut = rows[:1]
    kept = data.pieces(episodes, torch.zeros_like(episodes), data.lengths.index_put((record,), cut))
    # The rows before the cut are only a history here, so no target is in both parts.
    return kept, data.pieces(record, cut - lead, rows[-1:] + 1 - cut + lead)


def _last(counts: Tensor, share: float) -> Tensor:
    """The last places with a count, whose sum is nearest to `share` of the whole.

    They are some, and never all.
    """
    places = counts.nonzero()[:, 0]
    after = counts.sum() - counts[places].cumsum(0)[:-1]
    return places[int((after.double() - share * int(counts.sum())).abs().argmin()) + 1 :]


def _too_little(data: Trajectories, lead: int, rows: int) -> QSWMError:
    longest = int(data.lengths.max())
    otherwise = " Or give validation=None, to train on all of it." if rows else ""
    if longest < lead + 2:
        shorter = " or a shorter history" if lead > 1 else ""
        return QSWMError(
            f"With history={lead}, an episode needs at least {lead + 2} observations: the "
            f"history, one to train on and one to validate. The longest of {data.name!r} has "
            f"{longest}. Use more data{shorter}.{otherwise}"
        )
    return QSWMError(
        f"{data.name!r} has {'only one step with a target' if rows else 'no targets'}: after the "
        f"first {lead} observation(s) of each episode, all {'other ' * rows}values are missing. A "
        "fit needs one step to train on and one to validate. Use data with more "
        f"values.{otherwise}"
    )
