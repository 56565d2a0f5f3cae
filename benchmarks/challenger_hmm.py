"""A hidden Markov model that alternates EM with state merging, for `peres-mermin`.

It is told that actions and outcomes are symbols, and that outcomes are binary. It is told nothing
of qubits, or of which measurements commute. The numbers of states that it tries lie about 24,
which is enough for an exact classical model of this task.

EM from a random start ends in poor local optima. So the moments of the training data are clustered
by what the model forecasts there under each action, the clusters become the states of a new model,
and EM goes on from that. The last tenth of the training episodes chooses among sizes, rounds and
starts, and the winner is then trained on all of them.

A symbol is 2 * action + outcome, and moves[symbol, i, j] is p(outcome, state j | action, state i).
"""

from typing import NamedTuple

import numba
import numpy as np
import torch
from sklearn.cluster import KMeans

from qswm_hybrid import QSWM, Trajectories

SEEDS = range(1, 7)
FIRST_STATES = 64
MERGED_STATES = (40, 32, 28, 24, 20)
ROUNDS = 6


class Candidate(NamedTuple):
    validation_nll: float
    moves: np.ndarray


def merged_hmm(train: Trajectories) -> QSWM:
    """Fit episodes of equal length, and return the result as the library's `hmm`."""
    outcomes = train.flat_observations.numpy().reshape(len(train), -1)[:, 1:]
    symbols = 2 * train.flat_actions.numpy().reshape(len(train), -1) + outcomes
    fitted, validation = np.split(symbols, [len(train) - max(1, len(train) // 10)])
    starts = [_search(fitted, validation, 2 * train.action_space.n, seed) for seed in SEEDS]
    return _as_model(_em(_best(starts).moves, symbols, 20), train)


def _best(candidates: list[Candidate]) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.validation_nll)


def _search(fitted: np.ndarray, validation: np.ndarray, alphabet: int, seed: int) -> Candidate:
    """From one random start, merge the best model so far to each size, round after round."""
    rng = np.random.default_rng(seed)
    moves = _normalised(rng.random((alphabet, FIRST_STATES, FIRST_STATES)) ** 3, prior=0)
    moves = _em(moves, fitted, 50, prior=0.05)
    candidates = []
    for _ in range(ROUNDS):
        for states in MERGED_STATES:
            merged = _em(_merged(moves, fitted, states, int(rng.integers(10**6))), fitted, 20)
            chances = _filtered(merged, validation)[1]
            candidates.append(Candidate(-np.log(chances).mean(), merged))
        moves = _best(candidates).moves
    return _best(candidates)


def _merged(moves: np.ndarray, symbols: np.ndarray, states: int, seed: int) -> np.ndarray:
    """Cluster the moments by their chances of outcome 0, and count the moves between clusters."""
    forecasts = _filtered(moves, symbols)[0] @ moves[::2].sum(2).T
    clusters = KMeans(states, n_init=1, random_state=seed)
    labels = clusters.fit_predict(np.concatenate(forecasts)).reshape(len(symbols), -1)
    counts = np.zeros((len(moves), states, states))
    np.add.at(counts, (symbols, labels[:, :-1], labels[:, 1:]), 1)
    return _normalised(counts, prior=1)


def _em(moves: np.ndarray, symbols: np.ndarray, iterations: int, prior: float = 0.01) -> np.ndarray:
    for _ in range(iterations):
        moves = _normalised(_expected_counts(moves, symbols, *_filtered(moves, symbols)), prior)
    return moves


def _normalised(counts: np.ndarray, prior: float) -> np.ndarray:
    """Turn counts of moves into chances, with `prior` further counts of each outcome."""
    states = counts.shape[1]
    by_action = counts.reshape(-1, 2, states, states) + prior / states
    return (by_action / by_action.sum((1, 3), keepdims=True)).reshape(counts.shape)


@numba.njit(fastmath=True)
def _filtered(moves: np.ndarray, symbols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the beliefs from a uniform start on, and the forecast chance of each outcome seen."""
    episodes, steps = symbols.shape
    states = moves.shape[1]
    beliefs = np.zeros((episodes, steps + 1, states))
    chances = np.zeros((episodes, steps))
    for episode in range(episodes):
        beliefs[episode, 0] = 1 / states
        for step in range(steps):
            move = moves[symbols[episode, step]]
            after = beliefs[episode, step + 1]
            for i in range(states):
                before = beliefs[episode, step, i]
                if before > 1e-14:  # most states are ruled out, and skipping them saves time
                    for j in range(states):
                        after[j] += before * move[i, j]
            chances[episode, step] = after.sum()
            after /= chances[episode, step]
    return beliefs, chances


@numba.njit(fastmath=True)
def _expected_counts(
    moves: np.ndarray, symbols: np.ndarray, beliefs: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """Run the backward pass of Baum-Welch, and return how often each move is expected."""
    episodes, steps = symbols.shape
    states = moves.shape[1]
    counts = np.zeros_like(moves)
    for episode in range(episodes):
        later, earlier = np.ones(states), np.ones(states)
        for step in range(steps - 1, -1, -1):
            move, count = moves[symbols[episode, step]], counts[symbols[episode, step]]
            later /= chances[episode, step]
            for i in range(states):
                total, before = 0.0, beliefs[episode, step, i]
                for j in range(states):
                    path = move[i, j] * later[j]
                    total += path
                    count[i, j] += before * path
                earlier[i] = total
            later, earlier = earlier, later
    return counts


@torch.no_grad()
def _as_model(moves: np.ndarray, train: Trajectories) -> QSWM:
    """Set an `hmm`'s weights, which are roots of chances. The first observation tells nothing."""
    states = moves.shape[1]
    spaces = {"observation_space": train.observation_space, "action_space": train.action_space}
    model = QSWM("hmm", dim=states, **spaces)
    opening = np.stack([np.eye(states) / 2] * 2)
    by_action = np.concatenate([moves, opening]).reshape(-1, 2, states, states)
    model.backend.moves.copy_(torch.from_numpy(by_action).transpose(1, 2).flatten(2).sqrt())
    model.backend.start.fill_(1)
    return model
