"""The trend and the season that a model may take out of real values, and a search's choice."""

from typing import Any

from qswm_hybrid.data.profile import Profile
from qswm_hybrid.dynamics.baseline import Baseline
from qswm_hybrid.model.architecture import Architecture
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.support.errors import QSWMError

TRANSFORMS = ("changes", "season")


def baseline_for(settings: Architecture, observations: Codec) -> Baseline | None:
    """Return the baseline that the settings ask for, if any."""
    if not settings.lags:
        return None
    if not any(observations.real_parts()):
        settings.refuse(TRANSFORMS, "The observations have no real values")
    if settings.radius is not None or settings.rewards or settings.termination:
        why = "A lattice, and the heads for reward and termination, need the values themselves"
        settings.refuse(TRANSFORMS, why)
    if settings.gaps and not settings.recurrent:
        why = "Only a recurrent model can bridge a gap in the values that it looks back to"
        settings.refuse(TRANSFORMS, why)
    if (settings.history or 0) < settings.least_history:
        raise QSWMError(
            "With these changes and this season, history must be at least "
            f"{settings.least_history}, not {settings.history}."
        )
    return Baseline(observations, bool(settings.changes), settings.season or None)


def open_transforms(
    given: Architecture, usual: Architecture, profile: Profile
) -> tuple[Architecture, list[dict[str, Any]]]:
    """Return the settings that all candidates share, and the transforms that they may try.

    The candidates share their windows, and so their history. Unless the user gave that, it is made
    long enough for every transform. Otherwise those that don't fit into it are left out.
    """
    given = given.completed(recurrent=usual.recurrent)
    transforms = _open(given, usual, profile)
    widest = given.completed(**transforms[-1])
    history = usual.history or 1
    if given.history is None and widest.season:
        if not (usual.recurrent or given.season):  # a window keeps its length beside a season
            history += widest.season
        history = max(history, widest.least_history)
    given = given.completed(history=history)
    return given, [each for each in transforms if given.completed(**each).least_history <= history]


def _open(given: Architecture, usual: Architecture, profile: Profile) -> list[dict[str, Any]]:
    # A transform would change what a user's own networks are handed, and its shape.
    if given.encoder or given.decoder or usual.gaps or not profile.has_reals:
        return [{}]
    found: list[dict[str, Any]] = [{}]
    if given.changes is None:
        found = [{"changes": False}, {"changes": True}]
    if given.season is None and profile.season:
        found.append(found[-1] | {"season": profile.season})
    return found
