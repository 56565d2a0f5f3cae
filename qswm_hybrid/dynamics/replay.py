"""A model's belief at each of many places in some episodes, for scoring, probing and fitting
values.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from qswm_hybrid.data import Batch, Windows
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.dynamics.gaps import gaps_after
from qswm_hybrid.dynamics.world_model import WorldModel

_STEPS_AT_ONCE = 2**17

Believed = Iterator[tuple[Tensor, Batch, Belief]]
"""The indices of some windows, their batch, and the belief at the end of each one's history."""


def beliefs(model: WorldModel, windows: Windows, limit: int, steps: int | None = None) -> Believed:
    """At most `limit` of the windows, in groups of about `steps` steps.

    A model that remembers has seen all of the episode so far, which it filters only once.
    """
    groups = list(windows.groups(limit=limit, steps=steps))
    if not model.encoder.remembers:
        return _afresh(model, windows, groups)
    first = _episodes(windows, windows.episodes[:1], 1)
    opening = model.start(*(part.to(model.weight.device) for part in first))
    if model.backend.flatten_state(opening.state) is None or opening.lattice:
        return _time_by_time(model, windows, groups)
    return _from_a_table(model, windows, groups, opening)


def _afresh(model: WorldModel, windows: Windows, groups: list[Tensor]) -> Believed:
    for indices in groups:
        batch = windows[indices].to(model.weight.device)
        yield indices, batch, model.start(batch.history, batch.past_actions)


def _episodes(windows: Windows, episodes: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The first `length` observations of some episodes, and the actions between them.

    A short one repeats its last.
    """
    data = windows.data
    times = torch.arange(length).minimum(data.lengths[episodes, None] - 1)
    places = data.offsets[episodes, None] + times
    between = places[:, 1:] - 1 - episodes[:, None]
    actions = (
        torch.zeros(*between.shape, 0) if data.flat_actions is None else data.flat_actions[between]
    )
    return data.flat_observations[places], actions


def _from_a_table(
    model: WorldModel, windows: Windows, groups: list[Tensor], opening: Belief
) -> Believed:
    """Where a state is a row of numbers, those of all times are kept in one table, and rolled out
    side by side.
    """
    device, chosen = model.weight.device, torch.cat(groups)
    episodes, times = windows.episodes[chosen], windows.times[chosen]
    needed = torch.zeros_like(windows.data.lengths).scatter_reduce(0, episodes, times + 1, "amax")
    waiting = needed.argsort(descending=True)[: int(needed.count_nonzero())]
    tables, found, has_gaps = [], [], windows.data.has_gaps
    while len(waiting):
        length = int(needed[waiting[0]])
        some, waiting = waiting.tensor_split([max(1, _STEPS_AT_ONCE // length)])
        seen, taken = (part.to(device) for part in _episodes(windows, some, length))
        rows = torch.full_like(needed, -1).index_put((some,), torch.arange(len(some)))[episodes]
        mine = (rows >= 0).nonzero()[:, 0]
        present = model.observations.present(seen)
        unseen = model.ahead(model.unseen_at_first(present[:, 0]), present[:, 1:].any(-1))
        table = [model.carried(seen, taken), unseen]
        table += gaps_after(present, model.baseline) if has_gaps else []
        tables.append([each[rows[mine], times[mine]] for each in table])
        found.append(mine)
    order, sizes = torch.cat(found).argsort(), [len(indices) for indices in groups]
    parts = (torch.cat(each)[order].split(sizes) for each in zip(*tables, strict=True))
    for indices, carried, unseen, *gaps in zip(groups, *parts, strict=True):
        belief = model.holding(opening, carried, unseen)
        if has_gaps:
            informed, absence, ages = gaps
            belief = replace(belief, informed=informed, absence=absence, ages=ages)
        else:
            belief = replace(belief, informed=windows.times[indices, None].to(device) + 1)
        yield indices, windows[indices].to(device), belief


def _time_by_time(model: WorldModel, windows: Windows, groups: list[Tensor]) -> Believed:
    """Any other state can only be selected from, so each group's episodes are observed up to one
    time after another.
    """
    device = model.weight.device
    for group in groups:
        episodes, rows = windows.episodes[group].unique(return_inverse=True)
        times = windows.times[group]
        seen, taken = (
            part.to(device) for part in _episodes(windows, episodes, int(times.max()) + 1)
        )
        belief = model.start(seen[:, :1], taken[:, :0])
        for time in times.unique().tolist():
            belief = model.observe(
                belief, taken[:, belief.length - 1 : time], seen[:, belief.length : time + 1]
            )
            now = times == time
            yield (
                group[now],
                windows[group[now]].to(device),
                model.select(belief, rows[now].to(device)),
            )
