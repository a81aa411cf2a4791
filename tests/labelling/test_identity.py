"""An object belongs to its image."""

import tiny
from labelling.driving import running, stored


def test_each_imported_image_shows_and_saves_its_own_labels(tmp_path, visit):
    project = tmp_path / "project"
    with running(tiny.write_coco(tmp_path / "data", 3), project) as server:
        hands, before = visit(server), stored(project, "1.png").objects
        hands.press("d")
        hands.sees("1.png")
        hands.press("Control+a", "Delete", "Control+z")
        hands.saved()
        assert stored(project, "1.png").objects == before
