"""Rotation angles and decay rates, from eigenvalues, which no change of basis alters.

Counts may not tell an angle from its mirror image about the ideal one, so a fit tries both.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import linalg, optimize

from qswm_hybrid.estimation.intervals import Z95, Estimate
from qswm_hybrid.estimation.parts import Part
from qswm_hybrid.tomography.parts import Kraus
from qswm_hybrid.tomography.stages import CountStage


def spectrum(
    part: Part, ideal: np.ndarray, root: np.ndarray
) -> Iterator[tuple[str, float, Estimate]]:
    """Yield a gate's angles and rates, each with its name and the ideal angle of its modes.

    `ideal` is a unitary, and `root` is the part's covariance root. Errors are by the delta method.

    An eigenvalue is exp(-rate + i angle). Those that coincide for the ideal gate are averaged:
    noise splits them in a way that is not differentiable, but their mean is.
    """
    dim = len(ideal)
    gate, meant = (each.entries.reshape(dim**2, -1) for each in (part, Kraus(ideal[None, None])))
    traceless = linalg.null_space(np.eye(dim).reshape(1, -1))
    values, vectors = linalg.eig(traceless.T @ gate @ traceless)
    values = np.where(abs(values) > 1e-12, values, 1e-12)
    targets = _ideal_eigenvalues(values, traceless.T @ meant @ traceless)
    logs = np.log(values / targets)
    left, right = np.linalg.pinv(vectors) @ traceless.T, (traceless @ vectors).T
    noise = np.einsum("ki,kj->kij", left, right).reshape(len(values), -1) @ root / values[:, None]
    phases = np.angle(targets)
    phases[abs(phases) > np.pi - 1e-6] = np.pi
    rounded = phases.round(6)
    for phase in np.unique(rounded[rounded >= 0]):
        modes = rounded == phase
        angle, mean, spread = abs(phases[modes].mean()), logs[modes].mean(), noise[modes].mean(0)
        if modes.all() or angle > np.pi - 1e-6:
            yield "angle", angle, _folded(angle, logs[modes] - mean, noise[modes], dim)
        elif phase > 0:
            yield "angle", angle, _normal(angle + mean.imag, spread.imag)
        rate = _normal(max(-mean.real, 0.0), spread.real)
        yield "decay rate", angle, rate._replace(low=max(rate.low, 0.0))  # no mode can grow


def _ideal_eigenvalues(values: np.ndarray, ideal: np.ndarray) -> np.ndarray:
    """The eigenvalues of the matrix `ideal`, in the order that puts them nearest to `values`."""
    targets = linalg.eigvals(ideal)
    return targets[optimize.linear_sum_assignment(abs(values[:, None] - targets) ** 2)[1]]


def _normal(value: float, noise: np.ndarray) -> Estimate:
    return Estimate.normal(value, float(np.linalg.norm(noise)))


def _folded(ideal_angle: float, logs: np.ndarray, noise: np.ndarray, dim: int) -> Estimate:
    """The angle of an idle gate or a half turn.

    Their eigenvalues show the size of an offset but not its sign. The offset's square is smooth
    through zero, so the interval is made for the square.
    """
    square = _normal(-2 * (logs @ logs).real / dim**2, (4 * logs @ noise).real / dim**2)
    offset, least, most = np.sqrt(
        np.clip([square.estimate, square.low, max(square.high, Z95 * square.error)], 0, None)
    )
    angle, *ends = abs(ideal_angle - np.array([offset, least, most]))
    return Estimate(angle, (most - least) / (2 * Z95), min(ends), max(ends))


def mirror_starts(
    parts: list[Part], ideals: np.ndarray, roots: Sequence[np.ndarray], stage: CountStage
) -> Iterator[list[Part]]:
    """Yield the parts with one gate, or all gates, mirrored about their ideal angles."""
    images: dict[int, Part] = {}
    halfway: dict[int, Part] = {}
    for index, (part, ideal, root) in enumerate(zip(parts, ideals, roots, strict=False)):
        if isinstance(part, Kraus):
            image = _mirrored(part, ideal)
            rows = zip(spectrum(part, ideal, root), spectrum(image, ideal, root), strict=True)
            if any(own.excludes(mirrored) for (*_, own), (*_, mirrored) in rows):
                images[index] = image
                halfway[index] = _mirrored(part, ideal, share=0.5)
    choices = [{index: image} for index, image in images.items()]
    if len(images) > 1:
        choices.append(images)
    # A circuit that amplifies an angle's sign costs its image a deviance of the order of its shots.
    # No refit mends it.
    deviance = stage.at(parts).deviance
    limit = 100 + 0.1 * stage.counts.sum(1).mean()
    for choice in choices:
        start = [choice.get(index, part) for index, part in enumerate(parts)]
        rise = stage.at(start).deviance - deviance
        if rise > limit:
            continue
        # Within the fit's own basin the deviance is quadratic, so half of the way costs a quarter
        # of the rise.
        middle = [halfway[index] if index in choice else part for index, part in enumerate(parts)]
        if stage.at(middle).deviance - deviance > rise / 2:
            yield start


def _mirrored(gate: Kraus, ideal: np.ndarray, share: float = 1.0) -> Kraus:
    """The gate, turned about its own axes `share` of the way to its mirror image."""
    unitary = linalg.polar(gate.operators[0, 0])[0]
    unitary = unitary * np.exp(-1j * np.angle(np.vdot(ideal, unitary)))
    triangle, axes = linalg.schur(unitary, output="complex")
    values = triangle.diagonal()
    targets = _ideal_eigenvalues(values, ideal)
    return Kraus.nearest(axes * (targets / values) ** (2 * share) @ axes.conj().T @ gate.operators)
