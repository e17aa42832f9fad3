import pytest
from hypothesis import settings

settings.register_profile("tabular", deadline=None, derandomize=True, database=None)
settings.load_profile("tabular")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
