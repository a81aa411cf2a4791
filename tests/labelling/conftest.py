import shutil

import pytest
from labelling.driving import Hands
from tiny_sam import tiny_sam

from maskwright.labelling.jobs import adviser, runner
from maskwright.labelling.jobs.outlining import outliner

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="package", autouse=True)
def small_and_prompt():
    with pytest.MonkeyPatch.context() as patch:
        sam = tiny_sam()
        patch.setattr(outliner, "load_sam", lambda: sam)
        patch.setattr(outliner, "input_side", lambda window: 64)
        # Beside other tests, a worker at its usual priority would hardly get a turn.
        for module in (outliner, adviser, runner):
            patch.setattr(module, "_NICENESS", 1)
        yield


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the path")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens tabs. No page may throw, or ask anything of another server."""
    context = browser.new_context(viewport={"width": 1000, "height": 640}, reduced_motion="reduce")
    context.set_default_timeout(600_000)
    faults, sites = [], []
    context.on("weberror", lambda error: faults.append(error.error.stack))
    context.on(
        "request",
        lambda request: request.url.startswith((*sites, "data:")) or faults.append(request.url),
    )

    def open_tab(server, welcomed=False):
        sites.append(server.address)
        hands = Hands(context.new_page())
        hands.page.goto(server.address)
        if welcomed:
            hands.button("Start labelling")
        hands.page.wait_for_selector('#stage[data-shown]:not([data-shown=""])')
        return hands

    yield open_tab
    context.close()
    assert not faults
