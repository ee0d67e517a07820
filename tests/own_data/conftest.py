import os

import pytest


@pytest.fixture(autouse=True)
def in_empty_study(tmp_path, monkeypatch):
    (tmp_path / "study").mkdir()
    monkeypatch.chdir(tmp_path / "study")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for name in ("DVC_ROOT", "TSALLIS_DEVICE", "TSALLIS_RAY_ADDRESS", "TSALLIS_DATA_DIR"):
        monkeypatch.delenv(name, raising=False)
