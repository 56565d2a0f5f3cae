"""The names that a table gave to its data."""

from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import Settings


class Columns(Settings):
    """Which columns play which part. `categories` lists a categorical column's labels in the order of their codes."""

    observations: tuple[str, ...]
    actions: tuple[str, ...] = ()
    rewards: str | None = None
    episode: str | None = None
    time: str | None = None
    categories: dict[str, tuple[str, ...]] = {}  # noqa: RUF012  pydantic copies defaults

    def require_match(self, other: "Columns") -> None:
        """Refuse data whose numbers would mean something else here. Its columns may have other names."""
        ours, cells = self.observations + self.actions, zip(self.observations, other.observations, strict=False)
        for mine, given in (*cells, *zip(self.actions, other.actions, strict=False)):
            if (given != mine and given in ours) or self.categories.get(mine) != other.categories.get(given):
                raise QSWMError(
                    f"The data's column {given!r} stands where the model expects {mine!r}, or has other categories. "
                    "Read the file with load_data(path, like=model)."
                )
