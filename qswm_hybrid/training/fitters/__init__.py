"""The fitters, by the names that a kind of model or `fit(fitter=...)` gives."""

from qswm_hybrid.training.fitters.base import Fitter
from qswm_hybrid.training.fitters.curvature import Curvature
from qswm_hybrid.training.fitters.gradient import EquationFirst, GradientDescent
from qswm_hybrid.training.fitters.likelihood import MaximumLikelihood
from qswm_hybrid.training.fitters.readout import RidgeReadout

FITTERS: dict[str, type[Fitter]] = {
    "gradient": GradientDescent,
    "identification": EquationFirst,
    "curvature": Curvature,
    "likelihood": MaximumLikelihood,
    "readout": RidgeReadout,
}
