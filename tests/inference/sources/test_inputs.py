import pytest

from maskwright import MaskwrightError
from maskwright.inference.sources.inputs import find_inputs


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_equal_names_do_not_collide(tmp_path):
    touch(tmp_path, "in/a/x.png", "in/b/x.png", "in/b/x.JPG", "in/b/notes.txt", "in/._x.png")
    found = find_inputs([tmp_path / "in"], tmp_path / "out")
    outputs = [source.output(tmp_path / "out", ".png") for source in found]
    names = [path.relative_to(tmp_path / "out").as_posix() for path in outputs]
    assert names == ["a/x.png", "b/x.JPG.png", "b/x.png.png"]


def test_earlier_results_are_not_taken_for_input_nor_inputs_overwritten(tmp_path):
    touch(tmp_path, "x.png", "out/overlays/x.jpg")
    assert [s.name.name for s in find_inputs([tmp_path], tmp_path / "out")] == ["x.png"]
    with pytest.raises(MaskwrightError, match="written over"):
        find_inputs([tmp_path / "out/overlays"], tmp_path / "out")


@pytest.mark.parametrize(("other", "is_warned"), [("masks", True), ("more", False)])
def test_masks_among_the_inputs_are_pointed_out(other, is_warned, tmp_path, caplog):
    for folder in ("images", other):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.png").touch()
    assert len(find_inputs([tmp_path], tmp_path / "out")) == 2
    assert ("folder of masks" in caplog.text) == is_warned
