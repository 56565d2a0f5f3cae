"""Log-likelihood and gradient of a qubit instrument: shared products against the step-by-step loop.

python benchmarks/likelihood.py
"""

import time
from collections.abc import Callable

import torch
from torch import Tensor

from qswm_hybrid.quantum.channels import kraus_operators, transfer_matrix
from qswm_hybrid.quantum.products import SequenceProducts
from qswm_hybrid.quantum.states import to_complex

TRACE = torch.eye(2, dtype=torch.float64).flatten()
Likelihood = Callable[[Tensor], Tensor]


def by_loop(sequences: Tensor) -> Likelihood:
    """The filter, over all sequences at once."""

    def likelihood(matrices: Tensor) -> Tensor:
        state, chances = (TRACE / 2).expand(len(sequences), 4), []
        for symbols in sequences.T:
            state = (matrices[symbols] @ state[..., None])[..., 0]
            chances.append(state @ TRACE)
            state = state / chances[-1][:, None]
        return torch.stack(chances).log().sum()

    return likelihood


def by_products(sequences: Tensor) -> Likelihood:
    plan = SequenceProducts(list(sequences))

    def likelihood(matrices: Tensor) -> Tensor:
        scaled, log_scale = plan(matrices)
        return ((scaled @ (TRACE / 2) @ TRACE).log() + log_scale).sum()

    return likelihood


def gradient(likelihood: Likelihood, weights: Tensor) -> Tensor:
    matrices = transfer_matrix(kraus_operators(to_complex(weights))[:, None])
    return torch.autograd.grad(likelihood(matrices), weights)[0]


def milliseconds(work: Callable[..., object], *arguments: object) -> float:
    """The least processor time of five runs."""
    times = []
    for _ in range(5):
        start = time.process_time()
        work(*arguments)
        times.append(time.process_time() - start)
    return 1000 * min(times)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for symbols in (2, 4, 6):
        weights = torch.randn(symbols, 2, 2, 2, dtype=torch.float64, requires_grad=True)
        for steps in (3_000, 30_000):
            # Independent uniform symbols share the fewest sub-words, so they are the engine's worst
            # case.
            sequences = torch.randint(symbols, (20, steps))
            ours = by_products(sequences)
            taken = milliseconds(gradient, ours, weights)
            line = (
                f"{symbols} symbols, 20 x {steps:>6,}: plan "
                f"{milliseconds(by_products, sequences):5.1f} ms, products {taken:5.1f} ms"
            )
            if steps == 3_000:
                loop = by_loop(sequences)
                torch.testing.assert_close(
                    gradient(ours, weights), gradient(loop, weights), rtol=1e-8, atol=1e-6
                )
                slow = milliseconds(gradient, loop, weights)
                line += f", loop {slow:.0f} ms: {slow / taken:.0f} times as fast"
            print(line)


if __name__ == "__main__":
    main()
