"""The manual's Python samples run, in order within each page, beside the files that a reader is taken to have."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).normal(size=(60, 4))
    np.savez("runs.npz", observations=values.reshape(6, 10, 4))
    pd.DataFrame(values[:, :2], columns=["level", "pump"]).to_csv("tanks.csv", index=False)
    pd.DataFrame(values, columns=["uEst", "uVal", "yEst", "yVal"]).to_csv("cascaded_tanks.csv", index=False)
    rows = ["{} 98 2", "Gx 52 48", "Gy 49 51", "GxGx 3 97", "GyGy 2 98", "GxGy 47 53", "(Gx)^4 96 4", "(Gy)^4 97 3"]
    Path("counts.txt").write_text("\n".join(["## Columns = 0 count, 1 count", *rows]))


@pytest.mark.usefixtures("readers_files")
@pytest.mark.parametrize("page", [page for page in PAGES if samples(page)], ids=lambda page: page.name)
def test_samples_run(page):
    names = {"__name__": "sample"}
    for index, sample in enumerate(samples(page), 1):
        exec(compile(sample, f"sample {index} of {page.name}", "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
