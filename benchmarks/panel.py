"""Default fits on a panel of simulated and recorded systems, beside the ridge regression.

    OMP_NUM_THREADS=1 python benchmarks/panel.py [--data FOLDER] [--members NAME...]
        [--models NAME...] [--seeds 0 1] [--draws 100 101] [--tune]

The folder has `systems/` and `series/`, as docs/accuracy.md describes. Each line is one fit. It has
the RMSE in the member's own units, that error over the ridge's and over the noise, the share of
test values in the 95% intervals at 1, 10 and 50 steps, and the CPU seconds.

Draws below 100 are for tuning. With --tune, a recorded member is scored on the last quarter of its
training record, and its test record is left alone.
"""

import argparse
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import torch
from panel_members import RECORDED, SIMULATED, Member, recorded, simulated
from running import parsed

from qswm_hybrid import QSWM
from qswm_hybrid.evaluation import score
from qswm_hybrid.model import Ridge

STEPS = (1, 10, 50)


def members(names: list[str], draws: list[int], folder: Path, tune: bool) -> Iterator:
    for name in names:
        if name in SIMULATED:
            yield from ((f"{name} {draw}", simulated(name, draw)) for draw in draws)
        elif tune:
            member = recorded(name, folder)
            kept, held_out = member.train.split(0.75)
            driven = Member(kept, held_out, member.lead)
            yield (
                name,
                driven if kept.action_space else Member(kept, member.train, int(kept.lengths[0])),
            )
        else:
            yield name, recorded(name, folder)


def errors(forecaster, member: Member) -> tuple[np.ndarray, dict[str, float]]:
    """Return each output's error, of a free run or else of one step, and all the scores."""
    driven = member.train.action_space is not None
    steps = [step for step in STEPS if member.lead + step < member.test.lengths[0]]
    scores = score(forecaster, member.test, steps, lead=member.lead, free=driven, limit=2000)
    outputs = range(member.train.flat_observations.shape[1])
    return np.array([scores[f"rmse[{each}]{'@free' * driven}"] for each in outputs]), scores


def typical(values: np.ndarray) -> float:
    return float(np.exp(np.log(values).mean()))


def main(data, members_, models, seeds, draws, tune, effort, tiny) -> None:
    torch.set_num_threads(1)
    ratios = {model: [] for model in models}
    print("member | rows | model | seed | rmse | one step | / ridge | / noise | coverage | s | won")
    for name, member in members(members_, draws, data, tune):
        member = member.shortened() if tiny else member
        rival = errors(Ridge(member.train, min(member.lead, 50)), member)[0]
        for backend, seed in product(models, seeds):
            model = QSWM(backend, seed=seed)
            start = time.process_time()
            log = model.fit(member.train, effort=effort, progress=False)
            seconds = time.process_time() - start
            found, scores = errors(model, member)
            ratios[backend].append(typical(found / rival))
            cells = [
                *(name, int(member.train.lengths[0]), backend, seed),
                " ".join(f"{each:.4g}" for each in found),
                f"{scores['rmse']:.4g}",
                " ".join(f"{each:.2f}" for each in found / rival),
                f"{typical(found / member.noise):.2f}" if np.all(member.noise) else "",
                " ".join(f"{scores.get(f'coverage@{step}', np.nan):.3f}" for step in STEPS),
                f"{seconds:.0f}",
                next(iter(log.race)),
            ]
            print(*cells, sep=" | ", flush=True)
    for backend, each in ratios.items():
        print(f"{backend}: {typical(each):.3f} of the ridge's error, and at worst {max(each):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    everything = [*SIMULATED, *RECORDED]
    parser.add_argument("--members", dest="members_", nargs="+", choices=everything)
    parser.add_argument("--models", nargs="+", default=["classical", "pennylane"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--draws", nargs="+", type=int, default=[100])
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--tune", action="store_true")
    options = parsed(parser, members_=["saturating"], models=["classical"], effort=0.01)
    options.members_ = options.members_ or (everything if options.data else list(SIMULATED))
    main(**vars(options))
