import sys
from types import SimpleNamespace

import numpy as np
from PIL import Image

from maskwright import read_dataset
from maskwright.core.options.dataset_formats import FORMATS, DatasetFormat
from maskwright.datasets.files.image_finder import ImageFinders
from maskwright.datasets.files.parsing import read_lines


def test_a_format_is_one_module_and_one_line(tmp_path, monkeypatch):
    def read(folder, files, draft):
        for file in files:
            image = draft.add_match(ImageFinders(folder).beside(file), file, file, None)
            for at, line in read_lines(file):
                name, *box = line.split()
                draft.add(image, draft.label(name), at, [float(side) for side in box])

    module = SimpleNamespace(find=lambda folder: folder.files(".toy"), read=read)
    monkeypatch.setitem(sys.modules, "maskwright.datasets.formats.toy", module)
    monkeypatch.setitem(FORMATS, "toy", DatasetFormat("toy"))
    Image.fromarray(np.zeros((20, 30), np.uint8)).save(tmp_path / "a.png")
    (tmp_path / "a.toy").write_text("seed 2 3 12 14\n", encoding="utf-8")
    dataset = read_dataset(tmp_path)
    assert (dataset.classes, dataset.boxes.tolist()) == (("seed",), [[2, 3, 12, 14]])
