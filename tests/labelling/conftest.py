import pytest
from labelling.driving import NETWORK, OWN_SERVER_ALONE, SHOWN, Hands
from labelling.stand_ins import StandIns, propose_in_this_process
from tiny_sam import tiny_sam

from maskwright.labelling.jobs import adviser, runner
from maskwright.labelling.jobs.outlining import outliner
from maskwright.labelling.project import listing


@pytest.fixture(scope="module", autouse=True)
def small_and_prompt():
    with pytest.MonkeyPatch.context() as patch:
        sam = tiny_sam()
        patch.setattr(outliner, "load_sam", lambda: sam)
        patch.setattr(outliner, "input_side", lambda window: 64)
        # Beside other tests, a worker at its usual priority would hardly get a turn.
        for module in (outliner, adviser, runner):
            patch.setattr(module, "_NICENESS", 1)
        patch.setattr(listing, "_LEAST_SECONDS_BETWEEN", 0.3)
        yield


@pytest.fixture
def stand_ins(monkeypatch):
    return StandIns(monkeypatch)


@pytest.fixture
def no_proposing_process(monkeypatch):
    propose_in_this_process(monkeypatch)


@pytest.fixture
def screen():
    return {"viewport": {"width": 1000, "height": 640}}


@pytest.fixture
def visit(browser, screen):
    """Opens tabs. No page may throw, or ask anything of another server."""
    is_chromium = browser.browser_type.name == "chromium"  # Firefox has no such setting.
    context = browser.new_context(**screen, reduced_motion="reduce" if is_chromium else None)
    context.set_default_timeout(120_000)
    context.add_init_script(NETWORK)
    context.add_init_script(OWN_SERVER_ALONE)
    faults = []
    context.on("weberror", lambda error: faults.append(error.error.stack))

    def open_tab(server, welcomed=False):
        hands = Hands(context.new_page())
        hands.page.on("dialog", lambda question: question.accept())
        hands.page.goto(server.address)
        if welcomed:
            hands.button("Start labelling")
            hands.page.locator("dialog").wait_for(state="hidden")
        hands.page.wait_for_selector(SHOWN)
        return hands

    yield open_tab
    context.close()
    assert not faults
