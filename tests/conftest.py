import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session")
def real_data():
    """The folder of public datasets, for the tests that need one."""
    if not (folder := os.environ.get("MASKWRIGHT_TEST_DATA")):
        pytest.skip("MASKWRIGHT_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="module")
def narrow():
    """For a file whose tests are about runs, and not about what a network can learn."""
    import tiny

    with tiny.narrow():
        yield
