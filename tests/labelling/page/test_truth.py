"""The page tells the truth about its state."""

import threading

import tiny
from labelling.driving import running, square, until
from labelling.stand_ins import SIDE

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.formats.project.stored import key_of
from maskwright.labelling.jobs.mistakes import Suspect

ONE = [((10, 10, 30, 30), 1, 0.9)]


def test_a_server_that_hangs_is_said_not_to_answer(bench):
    hands = bench.open()
    hands.page.clock.install()
    hands.hold("changes")
    hands.rectangle(4, 4, 20, 20)
    hands.reads("#saving", "Saving")
    hands.page.clock.fast_forward(5000)
    hands.reads("#saving", "Not saved")
    hands.reads("#alarm", "isn't answering")
    hands.release()
    assert len(bench.objects()) == 1
    until(lambda: not hands.page.locator("#alarm").inner_text())


def test_changes_that_wait_on_another_port_are_mentioned(bench, visit):
    with running(bench.images, bench.project) as first:
        hands = visit(first, welcomed=True)
    hands.rectangle(4, 4, 20, 20)
    hands.reads(
        "#alarm",
        f"1 unsaved change. If it has ended, start it again with --port {first.parts.port}",
    )
    with running(bench.images, bench.project) as second:
        if second.parts.port != first.parts.port:
            visit(second).reads("#alarm", f"--port {first.parts.port}")
    with running(bench.images, bench.project, port=first.parts.port) as third:
        hands.reads("#alarm", "can't be used any more")
        visit(third).reads("#finishing", "1 object")


def test_a_round_that_was_cut_off_is_mentioned(bench, visit):
    add = {"objects": [square("x")], "regions": [{"id": "all", "box": [0, 0, SIDE, SIDE]}]}
    with running(bench.images, bench.project) as server:
        server.ask(f"images/{key_of('0.png')}/changes", {"add": add})
        old = visit(server)
        old.double_click("Train")
        old.page.locator("#model progress").wait_for()
        until(lambda: server.ask("status")["job"])
        assert not old.page.locator("#notice").inner_text()
    old.reads("#model", "may have been cut off")
    with running(bench.images, bench.project) as server:
        visit(server).reads("#model", "The last round was cut off")


def test_proposals_come_after_the_proposing_process_has_died(bench, stand_ins, monkeypatch):
    hands, is_mended, propose = bench.open(proposals=ONE), threading.Event(), stand_ins.propose

    def dying(*arguments):
        if not is_mended.is_set():
            raise MaskwrightError("The model's process ended without warning.")
        return propose(*arguments)

    monkeypatch.setattr(stand_ins, "propose", dying)
    (bench.images / "new.png").write_bytes((bench.images / "0.png").read_bytes())
    hands.page.get_by_role("button", name="new.png").click()
    hands.reads("#proposals", "ended without warning")
    is_mended.set()
    hands.reads("#proposals", "1 proposal above")
    assert bench.server.ask(f"images/{key_of('0.png')}/proposals?x=-172&y=-9")["objects"]


def test_a_likely_mistake_is_shown_whole_and_can_be_mended(tmp_path, visit, stand_ins):
    data, project = tiny.write_coco(tmp_path / "data", 1), tmp_path / "project"
    box = tiny.scene(0).instances.boxes[0].tolist()
    middle = round((box[0] + box[2]) / 2), round((box[1] + box[3]) / 2)
    stand_ins.suspects = [Suspect(middle, box, 20, 10, 0.9)]
    stand_ins.prepare(data, project, proposals=ONE)
    with running(data, project) as server:
        hands = visit(server)
        hands.button("1 likely label mistake")
        hands.reads("#images", "1 found in 1 image")
        hands.page.get_by_text("green, not red?").click()
        hands.reads("#notice", "choose the class")
        (left, top), (right, bottom) = hands.on_screen(box[:2], box[2:])
        assert 0 < left < right < 728 and 48 < top < bottom < 640
        stand_ins.suspects = []
        hands.page.get_by_label("Class of the selection").select_option(label="green")
        hands.reads("#images", "None found in 1 image")
        assert server.ask("status")["class_counts"] == {"20": 2}


def test_an_image_that_the_model_fails_on_does_not_count_as_searched(tmp_path, visit, stand_ins):
    def failing(*_):
        raise MaskwrightError("It doesn't suit the model.")

    data, project = tiny.write_coco(tmp_path / "data", 1), tmp_path / "project"
    stand_ins.propose = failing
    stand_ins.prepare(data, project, proposals=ONE)
    with running(data, project) as server:
        hands = visit(server)
        hands.page.get_by_label("Images to list").select_option("mistakes")
        hands.reads("#images", "None found in 0 images. 1 image could not be searched")


def test_a_warning_is_shown_with_that_images_proposals(bench, stand_ins):
    stand_ins.facts = {"warning": "blurred, unlike the training images"}
    hands = bench.open(proposals=ONE)
    hands.reads("#caution", "blurred, unlike the training images")
    stand_ins.facts = {}
    bench.server.ask("settings", {"pixel_size": "2um"}, "PUT")  # which changes the proposals
    hands.page.locator("#caution").wait_for(state="hidden")
    hands.reads("#proposals", "1 proposal above")
