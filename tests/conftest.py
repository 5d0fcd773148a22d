import os
from pathlib import Path

import pytest
from hypothesis import settings

# uv installs no bytecode, so with this set, every subprocess would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real scans, which are not part of the repository."""
    if not os.environ.get("PARCELWISE_TEST_DATA"):
        pytest.skip("PARCELWISE_TEST_DATA is not set")
    return Path(os.environ["PARCELWISE_TEST_DATA"]).resolve()
