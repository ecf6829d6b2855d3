from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["fixtures.lineage", "fixtures.slides", "fixtures.tissue"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and case makers that sits beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared")
    return folder
