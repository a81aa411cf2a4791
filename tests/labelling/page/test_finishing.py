"""Finished means that the person saw everything."""

from pathlib import Path

import pytest
import tiny
from labelling.driving import running, until, write_blank_stack, write_scenes

import maskwright
from maskwright.labelling.project.opening import opened

TWO = [((4, 4, 14, 14), 1, 0.9), ((48, 48, 60, 60), 1, 0.9)]


def test_images_with_no_label_file_are_still_to_be_labelled(tmp_path, visit):
    write_scenes(tmp_path / "data" / "images", 30)
    (tmp_path / "data" / "labels").mkdir()
    (tmp_path / "data" / "data.yaml").write_text("train: images\nnames: [a]\n", encoding="utf-8")
    for number in range(3):
        (tmp_path / "data" / "labels" / f"{number}.txt").write_bytes(b"0 0.5 0.5 0.2 0.2\n")
    with running(tmp_path / "data", tmp_path / "project") as server:
        assert visit(server).page.locator("#model p").last.inner_text() == "3 images finished."
        assert len(server.ask("images")) == 30
    assert len(maskwright.read_dataset(tmp_path / "project")) == 3


@pytest.mark.parametrize(
    ("answer", "finished"), [("They are still to be labelled", 1), ("They show no objects", 2)]
)
def test_images_that_version_0_2_presumed_empty_are_asked_about(tmp_path, visit, answer, finished):
    data, project = tmp_path / "data", tmp_path / "project"
    tiny.write_coco(data / "a", 1, classes=1)
    write_scenes(data / "b", 1, first_seed=5)
    with opened(data, project, unlabelled="empty") as made:
        assert not any(each.is_presumed_empty for each in made.summaries.values())
    for file in project.glob("labels/*"):  # as that version wrote them
        file.write_bytes(file.read_bytes().replace(b'"id":"imported"', b'"id":"whole"'))

    def warned_of():
        findings = maskwright.check(project).findings
        return [Path(f.file).parent.name for f in findings if f.problem.name == "PRESUMED_EMPTY"]

    assert warned_of() == ["b"]
    with running(data, project) as server:
        hands = visit(server)
        hands.button("Decide later")
        hands.button("Export")
        hands.button("Export labels")
        hands.reads("dialog", "1 image came with no labels")
        assert not server.ask("status")["job"]
        hands.button(answer)
        until(lambda: (status := server.ask("status"))["job"] or status["outcome"])
    assert not warned_of() and len(maskwright.read_dataset(project)) == finished


def test_nothing_is_finished_while_proposals_are_on_their_way(bench):
    hands = bench.open(proposals=TWO)
    hands.hold("proposals")
    hands.press("d")
    hands.sees("1.png")
    hands.reads("#proposals", "Proposing")
    hands.rectangle(20, 20, 30, 30)
    hands.press("Enter", "r")
    hands.drag((1, 1), (40, 40))
    assert not bench.is_finished("1.png")
    hands.release()
    hands.reads("#proposals", "2 proposals")
    hands.press("Enter")
    assert bench.is_finished("1.png") and len(bench.objects("1.png")) == 3


def test_an_image_with_proposals_is_not_finished_from_afar(bench):
    hands = bench.open(proposals=TWO)
    hands.click((8, 8))
    hands.press("d")
    hands.sees("1.png")
    hands.button("Export")
    hands.button("Export labels")
    hands.reads("dialog", "marked as finished")
    assert not hands.page.get_by_role("button", name="Every object is labelled").count()
    hands.page.locator("dialog").get_by_role("button", name="0.png").click()
    hands.sees("0.png")
    hands.reads("#proposals", "1 proposal above")
    assert not bench.is_finished()


def test_a_polygon_that_was_begun_is_never_lost(bench):
    hands = bench.open()
    hands.press("p")
    hands.click((10, 10), (30, 10), (30, 30), (10, 30))
    hands.button("Finish image")
    assert bench.objects() == [(1, 10, 10, 30, 30)] and bench.is_finished()
    hands.press("d")
    hands.sees("1.png")
    hands.click((10, 10), (30, 10))
    hands.button("Finish image")
    assert not bench.is_finished("1.png")
    hands.click((30, 30), (10, 30))
    hands.press("d")
    assert bench.objects("1.png") == [(1, 10, 10, 30, 30)]


def test_proposals_off_screen_are_shown_before_they_are_accepted(bench):
    hands = bench.open(proposals=TWO)
    hands.hold("proposals")
    hands.press("d")
    hands.sees("1.png")
    hands.press("+", "+", "+")
    hands.release()
    hands.reads("#proposals", "2 proposals")
    hands.press("Enter")
    hands.reads("#notice", "hadn't seen all")
    assert not bench.is_finished("1.png")
    hands.settled()
    hands.press("Enter")
    assert len(bench.objects("1.png")) == 2


def test_what_is_partly_finished_counts_as_unfinished(bench):
    write_blank_stack(bench.images / "stack.tif")
    hands = bench.open()
    hands.press("r")
    hands.drag((1, 1), (40, 40))
    for name in ("1.png", "2.png", "stack.tif"):
        hands.press("d")
        hands.sees(name)
        hands.press("Enter")
    hands.reads("#model", "3 images finished, and 1 in part")
    hands.page.get_by_label("Images to list").select_option("unfinished")
    hands.reads("#images h2", "2 of 4")
    hands.press("a")
    hands.sees("0.png")
    hands.press("Enter", "Enter")
    hands.sees("stack.tif", 1)
    hands.press("Enter", "Enter")
    hands.reads("#notice", "Every other image is finished")
