import pytest

from qswm_hybrid.cli import main


@pytest.fixture
def qswm(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        printed = capsys.readouterr()
        assert stopped.value.code == code, printed.err
        return printed

    return run
