"""The rule that decides a cell of the map, and stays valid while seeds are added to it.

A cell is looked at after 4, 8, 16, ... seeds, up to a budget. Each look spends a share of the 5%
chance of error, in proportion to its seeds, so all of a cell's intervals hold together.
"""

import numpy as np

from qswm_hybrid.benchmark.analysis.statistics import ALPHA, Difference, interval

WINS, TIES, LOSES, OPEN = "wins", "ties", "loses", "undecided"
FIRST_LOOK = 4
TRIM = 0.2  # the share of seeds at either end that count only as high or low
TRIFLE = 1 / 3  # of the margin: a smaller difference is no win or loss while a tie is shown


def looks(budget: int) -> list[int]:
    """The numbers of seeds at which a cell is judged.

    >>> looks(3), looks(16), looks(20)
    ([3], [4, 8, 16], [4, 8, 16, 20])
    """
    doubled = (FIRST_LOOK * 2**power for power in range(budget.bit_length()))
    return [*(seeds for seeds in doubled if seeds < budget), budget]


def decide(
    leads: np.ndarray, margin: float, look: int, budget: int, cells: int
) -> tuple[str, Difference]:
    """Give a cell's standing at one look, and its difference with the interval of that look.

    Args:
        leads: by how much the model beats its rival, of shape (seeds, stretches).
        margin: the cell ties if its whole interval lies within this distance of zero.
        look: one of `looks(budget)`.
        budget: the most seeds that the cell may get.
        cells: those of the whole map. A win is corrected for their number.
    """
    level = ALPHA * look / sum(looks(budget))
    found = interval(leads, level, TRIM)
    within = -margin < found.low and found.high < margin
    # A gap that is the same in a few seeds has no spread to judge it by.
    shown = found.shown and (found.low < found.high or look > FIRST_LOOK)
    if within and (not shown or abs(found.mean) < TRIFLE * margin):
        standing = TIES
    elif shown and found.mean < 0:
        return LOSES, found
    elif shown and interval(leads, level / cells, TRIM).shown:
        standing = WINS
    else:
        standing = TIES if within and look == budget else OPEN
    # Four seeds often miss a run that gets stuck, so the first look can settle only a loss.
    return OPEN if look == FIRST_LOOK < budget else standing, found
