"""Every `maskwright` command and Python example in the README and the manual runs.

A page's examples run in order, in a folder that has what they name. Training is cut to two steps
of a tiny network in one process, since other tests cover the rest.
"""

import re
import shlex
import shutil
import threading
from importlib import import_module
from pathlib import Path
from unittest import mock

import av
import pytest
import tiny
import torch
from oracles import matterport
from PIL import Image
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import maskwright
from maskwright.api.train import train
from maskwright.cli import main
from maskwright.labelling.verb import label
from maskwright.training.run import finetuning

pytestmark = pytest.mark.usefixtures("narrow")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NAMES = {
    "data": ["DATA", "NEW_DATA", "my_data", "my_images"],
    "poses": ["POSES", "FRAMES"],
    "parts": ["PARTS", "NEW_PARTS"],
    "good": ["GOOD"],
    "run": ["RUN", "MODEL", "my_run"],
    "pictures": ["IMAGES", "photos", "new_photos", "new_pictures"],
    "numbered": ["TIMELAPSE", "SLICES"],
    "masks": ["MASKS"],
    "picture.png": ["one_of_mine.png"],
    "picture.jpg": ["new.jpg", "one_more.jpg", "photo.jpg"],
    "video.mp4": ["party.mp4"],
}
FEW = tiny.QUICK | {"detections": 5}
"""After two steps a network finds objects everywhere, and each costs a mask."""


def examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def train_briefly(data, *, out, resume=False, **options):
    if not resume:
        shutil.rmtree(out, ignore_errors=True)
    quick = {"image_size": 64, "device": "cpu"} if options.get("init") else FEW
    brief = {"steps": 3 if options.get("minutes") else 2, "minutes": None, "devices": None}
    return train(data, out=out, resume=resume, **options | quick | brief)


def label_briefly(images, *, out, **options):
    """Opens a new project and stops at once, without a browser or SAM."""
    shutil.rmtree(out, ignore_errors=True)
    (cancel := threading.Event()).set()
    with mock.patch("maskwright.labelling.jobs.outlining.outliner.load_sam"):
        return label(images, out=out, **options | {"port": 0, "no_browser": True, "cancel": cancel})


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    labels = tiny.write_coco(folder / "data") / "annotations.json"
    labels.write_text(labels.read_text("utf-8").replace('"red"', '"rbc"'), "utf-8")
    tiny.write_coco(folder / "parts", 4)
    tiny.write_coco(folder / "poses", 3, keypoints=True)
    (folder / "good").mkdir()
    for seed in range(10, 14):
        Image.fromarray(tiny.scene(seed, count=0).image).save(folder / f"good/{seed}.png")
        Image.fromarray(tiny.scene(seed, count=0).image).save(folder / f"parts/{seed}.png")
    train_briefly(folder / "data", out=folder / "run")
    # So flat that an imported model, which enlarges it to a width of 1333, is quick.
    picture = Image.fromarray(tiny.scene(7, size=(640, 32)).image)
    (folder / "pictures").mkdir()
    for name in ("picture.png", "picture.jpg", "pictures/a.png"):
        picture.save(folder / name)
    (folder / "numbered").mkdir()
    for number in range(2):
        Image.fromarray(tiny.scene(7).image).save(folder / f"numbered/{number}.png")
    (folder / "masks").mkdir()
    picture.convert("L").point(lambda grey: 255 * (grey > 80)).save(folder / "masks/a.png")
    with av.open(folder / "video.mp4", "w") as video:
        stream = video.add_stream("mpeg4", width=picture.width, height=picture.height)
        for frame in (av.VideoFrame.from_image(picture), None):
            video.mux(stream.encode(frame))
    return folder


@pytest.fixture
def workplace(originals, tmp_path, monkeypatch):
    for original, names in NAMES.items():
        copy = shutil.copytree if (originals / original).is_dir() else shutil.copy
        for name in names:
            copy(originals / original, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(maskwright, "train", train_briefly)
    monkeypatch.setattr(maskwright, "label", label_briefly)
    monkeypatch.setattr(finetuning, "coco_model", lambda model: originals / "run")
    demo = import_module("maskwright.api.demo")
    draw = demo.write_scenes
    monkeypatch.setattr(demo, "train", train_briefly)
    monkeypatch.setattr(demo, "write_scenes", lambda folder, count, seed: draw(folder, 3, seed))


def run_command(line, monkeypatch):
    words = shlex.split(line.replace(" VIDEO", " party.mp4"), comments=True)
    while words and "=" in words[0]:
        monkeypatch.setenv(*words.pop(0).split("="))
    if words[:2] == ["maskwright", "import"] and words[2].endswith(".h5"):
        matterport.write(words[2], matterport.seeded_weights(classes=3))
        Path("config.txt").write_text("IMAGE_MAX_DIM 64\nPRE_NMS_LIMIT 20", encoding="utf-8")
    elif words[:2] == ["maskwright", "import"]:
        backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
        torch.save(MaskRCNN(backbone, 3).state_dict(), words[2])
    if words[:1] == ["maskwright"]:
        assert main(words[1:]) == 0, line


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_the_examples_run(page, workplace, monkeypatch):
    mine = [
        (s.image, s.instances.boxes, s.instances.labels, s.instances.masks) for s in tiny.dataset()
    ]
    names = {"maskwright": maskwright, "mine": mine}
    for language, text in examples(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        else:
            for line in text.replace("\\\n", "").splitlines():
                run_command(line, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
