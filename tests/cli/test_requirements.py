import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement


@pytest.mark.parametrize("version", ["0.15.0", "0.16.0", "0.17.0"])
def test_no_typer_is_allowed_that_crashes_with_a_current_click(version):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (typer,) = (each for each in map(Requirement, project["dependencies"]) if each.name == "typer")
    assert version not in typer.specifier
