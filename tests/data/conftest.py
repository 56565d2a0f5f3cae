import pytest

from qswm_hybrid import load_data


@pytest.fixture
def read(tmp_path):
    """`load_data` of a file that holds some text."""

    def read(text, **options):
        (tmp_path / "table.csv").write_bytes(text.encode())
        return load_data(tmp_path / "table.csv", **options)

    return read
