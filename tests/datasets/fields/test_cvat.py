"""CVAT's layers, and the frames and tasks of its format for video."""

from pathlib import Path

import numpy as np
import pytest

from maskwright import check, read_dataset
from maskwright.core.labels.masks import as_run_lengths

from .. import scenes as s
from ..layouts import found, refusal

OUTER, INNER, ACROSS = (4, 4, 44, 44), (14, 14, 34, 34), (34, 0, 60, 20)


def mask(box):
    return s.Thing("", box).mask(64, 48)


def polygon(label, box, z_order=0, more=""):
    points = ";".join(f"{x},{y}" for x, y in s.Thing("", box).outline())
    return f'<polygon label="{label}" points="{points}" z_order="{z_order}" {more}/>'


def save(data, body, *names):
    s.write_images(data, [s.Scene(name, []) for name in names])
    s.write_text(data / "annotations.xml", f"<annotations><version/>{body}</annotations>")


def masks_of(data, *shapes, **options):
    save(data, f'<image name="a.png">{"".join(shapes)}</image>', "a.png")
    dataset = read_dataset(data, **options)
    return dataset.classes, [
        as_run_lengths(m, 48, 64).to_array() for m in dataset[0].instances.masks
    ]


@pytest.mark.parametrize(("name", "z_order"), [("background", 1), ("Background", 0)])
def test_a_background_shape_cuts_a_hole(name, z_order, tmp_path):
    classes, masks = masks_of(tmp_path, polygon(name, INNER, z_order), polygon("ring", OUTER))
    assert classes == ("ring",)
    assert np.array_equal(masks, [mask(OUTER) & ~mask(INNER)])


def test_a_background_below_is_no_hole_and_can_be_kept(tmp_path):
    shapes = polygon("background", INNER, -1), polygon("ring", OUTER)
    assert np.array_equal(masks_of(tmp_path, *shapes)[1], [mask(OUTER)])
    assert masks_of(tmp_path, *shapes, class_map="background=floor")[0] == ("floor", "ring")


@pytest.mark.parametrize("z_order", [0, 2])
def test_only_a_higher_layer_hides(z_order, tmp_path):
    _, masks = masks_of(tmp_path, polygon("b", ACROSS, z_order), polygon("a", OUTER))
    assert np.array_equal(masks, [mask(ACROSS), mask(OUTER) & ~(mask(ACROSS) & bool(z_order))])


def test_tags_attributes_and_skeletons_are_named(tmp_path):
    shape = polygon("a", OUTER)[:-2] + '><attribute name="grade">worn</attribute></polygon>'
    others = '<tag label="night"/><cuboid label="a" group_id="1"/>'
    save(tmp_path, f'<image name="a.png">{shape}{others}</image>', "a.png")
    text = "".join(map(str, check(tmp_path).findings))
    assert all(word in text for word in ("grade", "night", "cuboid"))
    assert read_dataset(tmp_path, class_attribute="grade").classes == ("worn",)


def task(mode, size, more=""):
    return f"<task><size>{size}</size><mode>{mode}</mode>{more}</task>"


def track(*frames, more=""):
    """A box whose left edge is its frame's number."""
    boxes = (f'<box frame="{n}" xtl="{n}" ytl="2" xbr="40" ybr="9"/>' for n in frames)
    return f'<track label="car" {more}>{"".join(boxes)}</track>'


def frame_of_each_image(data):
    return {Path(x.name).stem: x.instances.boxes[0, 0] for x in read_dataset(data)}


@pytest.mark.parametrize("mode", ["annotation", "interpolation"])
@pytest.mark.parametrize("name", ["frame_{:06}", "well_{}"])
def test_frames_that_are_not_named_from_zero_go_by_their_order(mode, name, tmp_path):
    names = [name.format(number) for number in (1, 2, 3)]
    save(tmp_path, f"<meta>{task(mode, 3)}</meta>{track(0, 2)}", *(f"{n}.png" for n in names))
    assert frame_of_each_image(tmp_path) == {names[0]: 0, names[2]: 2}


def test_a_task_that_starts_late_and_skips_frames(tmp_path):
    meta = task("annotation", 2, "<start_frame>4</start_frame><frame_filter>step=5</frame_filter>")
    save(tmp_path, f"<meta>{meta}</meta>{track(4, 9)}", "a.png", "b.png")
    assert frame_of_each_image(tmp_path) == {"a": 4, "b": 9}


@pytest.mark.parametrize("mode", ["annotation", "interpolation"])
def test_frames_that_cannot_be_counted_off_are_refused(mode, tmp_path):
    save(
        tmp_path, f"<meta>{task(mode, 3)}</meta>{track(1)}", "frame_000001.png", "frame_000003.png"
    )
    assert "CVAT for images" in refusal(tmp_path)


def test_each_video_of_a_project_has_its_own_size(tmp_path):
    tasks = tracks = ""
    for number, (width, height) in enumerate([(128, 96), (64, 48)]):
        size = f"<original_size><width>{width}</width><height>{height}</height></original_size>"
        tasks += task("interpolation", 1, f"<id>{number + 7}</id>{size}")
        tracks += track(number, more=f'task_id="{number + 7}"')
        s.write_images(tmp_path, [s.Scene(f"frame_{number:06}.png", [], width, height)])
    save(tmp_path, f"<meta><project><tasks>{tasks}</tasks></project></meta>{tracks}")
    inspection = check(tmp_path)
    assert inspection.usable().boxes.tolist() == [[0, 2, 40, 9], [1, 2, 40, 9]]
    assert not found(inspection, "wrong_declared_size")


def test_tracks_of_one_group_are_one_object(tmp_path):
    parts = (polygon("", box, more='frame="0"') for box in (INNER, ACROSS))
    tracks = "".join(f'<track label="car" group_id="3">{part}</track>' for part in parts)
    save(tmp_path, tracks, "frame_000000.png")
    assert read_dataset(tmp_path).boxes.tolist() == [[14, 0, 60, 34]]
