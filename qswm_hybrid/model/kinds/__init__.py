"""The kinds of world model. Nothing outside this package asks which kind a model is."""

from qswm_hybrid.data.profile import Profile
from qswm_hybrid.model.architecture import Architecture, Recipe
from qswm_hybrid.model.kinds import direct, recurrent, reservoir, steered, window
from qswm_hybrid.model.kinds.base import Kind

# A model is of the first kind that suits it.
KINDS: list[Kind] = [
    direct.DrivenKind(),
    steered.SteeredKind(),
    direct.PhysicalKind(),
    reservoir.ReservoirKind(),
    direct.FilterKind(),
    recurrent.RecurrentKind(),
    window.LatticeKind(),
    window.WindowKind(),
]


def kind_for(recipe: Recipe, given: Architecture, profile: Profile) -> Kind:
    """Return the kind of model that a backend, some settings and some data ask for."""
    return next(kind for kind in KINDS if kind.suits(recipe, given, profile))


def for_search(recipe: Recipe, given: Architecture, profile: Profile) -> Architecture:
    """Return the settings of a fit that searches, which may ask for another kind of model."""
    return given.completed(steered=True) if steered.can_steer(recipe, given, profile) else given


def table_of_defaults() -> str:
    """Return the rules of all kinds as the manual's table, in Markdown."""
    kinds_of: dict[tuple[str, str], list[str]] = {}
    for kind in reversed(KINDS):
        for rule in kind.rules:
            kinds_of.setdefault((rule.setting, rule.reason), []).append(kind.name)
    order = list(Architecture.model_fields)
    rows = sorted(kinds_of.items(), key=lambda row: order.index(row[0][0]))
    lines = [
        f"| `{setting}` | {', '.join(names)} | {reason} |" for (setting, reason), names in rows
    ]
    return "\n".join(["| setting | kinds | default |", "| --- | --- | --- |", *lines])
