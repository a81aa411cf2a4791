import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["HF_HUB_OFFLINE"] = "1"
# Most tests pin a CPU's plans and results. devices/test_verbs.py runs the rest with a GPU in view.
if not os.environ.get("MASKWRIGHT_TEST_GPU"):
    os.environ.setdefault("MASKWRIGHT_HIDDEN_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
# Fewer processes and compilers: a page lives for a second, and starting it is most of a test.
FRUGAL = [
    "--in-process-gpu",
    "--disable-software-rasterizer",
    "--enable-features=NetworkServiceInProcess2",
    "--js-flags=--single-threaded --max-lazy --no-opt",
]
BROWSERS = {
    # The shell is the same Chromium without a window of its own, and so takes less time.
    "chromium": (["chromium-headless-shell", "chromium"], {"args": QUIET + FRUGAL}),
    "firefox": (["firefox-esr", "firefox"], {"channel": "moz-firefox"}),
}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from sweeping what the tests import, which lives to the end.

    Much is only imported later, so full sweeps are also made rarer.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 50)
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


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


@pytest.fixture(scope="module")
def browser():
    """Playwright's event loop runs in this thread until it closes, so no other file may meet it."""
    name = os.environ.get("MASKWRIGHT_BROWSER", "chromium")
    programs, options = BROWSERS[name]
    if not (program := next(filter(None, map(shutil.which, programs)), None)):
        pytest.skip(f"there is no {name} on the path")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield getattr(playwright, name).launch(executable_path=program, **options)
