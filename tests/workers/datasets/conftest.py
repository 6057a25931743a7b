import pytest


@pytest.fixture(autouse=True)
def data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHSWEEP_DATA", str(tmp_path / "cache"))
    return tmp_path / "cache"
