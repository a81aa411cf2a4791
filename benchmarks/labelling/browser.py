"""The app in Chromium with the real models: the whole loop, and how quickly the page answers.

python benchmarks/labelling/browser.py SPLIT_DIR [--parts loop folder] [--keep DIR]

SPLIT_DIR is one set with masks that yardstick/splits.py wrote. `loop` goes from no labels to a
spreadsheet, and times clicks before and during training. `folder` times the next image among
10,000, and panning over 3,000 objects. Times run from the input to the frame that shows its result.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import numpy as np
from person import mask_of
from PIL import Image
from playwright.sync_api import Page, sync_playwright
from served import App, served

FILES, CROWD, CLICKS_AN_IMAGE = 10_000, 3000, 8
WATCH = """(selector) => {
    window.wait = new Promise((done) => {
        let began;
        const start = (event) => { began = event.timeStamp; };
        for (const type of ["pointerup", "keydown"]) addEventListener(type, start, { once: true });
        const shown = () => document.querySelector(selector)?.outerHTML;
        const before = shown();
        const look = () => began && shown() && shown() !== before
            ? setTimeout(() => done(performance.now() - began)) : requestAnimationFrame(look);
        look();
        setTimeout(() => done(null), 20000);
    });
}"""
ON_SCREEN = """async ([across, down]) => {
    const { scale, x, y } = (await import("./canvas/viewport.js")).view.value;
    const { left, top } = document.getElementById("stage").getBoundingClientRect();
    return [left + x + across * scale, top + y + down * scale];
}"""
PAN = """async () => {
    const { pan } = await import("./canvas/viewport.js");
    const times = [];
    for (let frame = 0; frame < 120; frame++) {
        times.push(await new Promise(requestAnimationFrame));
        pan(6 * Math.cos(frame / 15), 6 * Math.sin(frame / 15));
    }
    return (1000 * (times.length - 1)) / (times.at(-1) - times[0]);
}"""
SHOWN = '#stage[data-shown]:not([data-shown=""])'


def show(**facts: object) -> None:
    print(json.dumps(facts), flush=True)


def median(times: list[float | None]) -> int:
    return round(statistics.median(time for time in times if time))


@contextmanager
def page_of(app: App) -> Iterator[Page]:
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(600_000)
        page.goto(app.address)
        page.wait_for_selector(SHOWN)
        yield page


def label_image(page: Page, boxes: list[list[float]]) -> list[float | None]:
    """Click each object's middle once SAM has read the image, and finish it."""
    page.wait_for_timeout(1000)
    page.get_by_text("Click an object, or drag").wait_for()
    times = []
    for x, y, width, height in boxes:
        page.keyboard.press("Escape")
        place = page.evaluate(ON_SCREEN, [x + width / 2, y + height / 2])
        page.evaluate(WATCH, "#finishing .caption")
        page.mouse.click(*place)
        if not page.locator("#selection .caption").count():  # else an earlier object was there
            times.append(page.evaluate("window.wait"))
    page.keyboard.press("Enter")
    page.keyboard.press("d")
    return times


def loop(coco: dict, folder: Path) -> None:
    boxes = {each["file_name"]: [] for each in coco["images"]}
    names = {each["id"]: each["file_name"] for each in coco["images"]}
    for each in coco["annotations"]:
        boxes[names[each["image_id"]]].append(each["bbox"])
    chosen = sorted(boxes, key=lambda name: abs(len(boxes[name]) - CLICKS_AN_IMAGE))[:8]
    (folder / "few").mkdir(parents=True)
    for number, name in enumerate(chosen):
        shutil.copy(name, folder / "few" / f"{number}{Path(name).suffix}")
    with served(folder / "few", folder / "loop") as app, page_of(app) as page:
        page.screenshot(path=folder / "welcome.png")
        page.get_by_role("button", name="Start labelling").click()
        idle = [time for name in chosen[:4] for time in label_image(page, boxes[name])]
        page.keyboard.press("t")
        page.locator("#model").get_by_text("Training").wait_for()
        busy = [time for name in chosen[4:6] for time in label_image(page, boxes[name])]
        was_training = bool(app.ask("status")["job"])
        page.screenshot(path=folder / "training.png")
        show(click_ms=median(idle), while_training_ms=median(busy), was_training=was_training)
        page.locator("#proposals").get_by_text("proposal").wait_for()
        page.screenshot(path=folder / "proposals.png")
        page.keyboard.press("y")
        page.get_by_role("button", name="Export").click()
        page.get_by_role("button", name="Predict on all images").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="objects.csv").click()
        page.screenshot(path=folder / "export.png")
        rows = len(download.value.path().read_bytes().splitlines()) - 1
        show(validation_score=app.ask("status")["model"]["score"], rows_of_objects=rows)


def folder_of_many(coco: dict, folder: Path) -> None:
    (many := folder / "many").mkdir(parents=True)
    copies = [Path(shutil.copy(each["file_name"], folder)) for each in coco["images"]]
    for number, copy in zip(range(1, FILES), cycle(copies)):
        (many / f"{number}{copy.suffix}").hardlink_to(copy)
    Image.open(copies[0]).convert("RGB").resize((2400, 2000)).save(many / "0.jpg")
    disc = mask_of(np.hypot(*np.mgrid[-15:16, -15:16]) < 15.4)
    places = [[n % 60 * 40, n // 60 * 40] * 2 for n in range(CROWD)]
    boxes = np.add(places, disc["box"]).tolist()
    objects = [
        {"id": f"d{n}", "box": box, "mask": disc | {"box": box}, "origin": "hand", "class": 1}
        for n, box in enumerate(boxes)
    ]
    with served(many, folder / "crowd") as app:
        key = app.ask("images")[0]["key"]
        app.ask(f"images/{key}/changes", {"add": {"objects": objects}})
        with page_of(app) as page:
            page.wait_for_timeout(1000)
            app.at_rest(key)
            page.screenshot(path=folder / "crowd.png")
            rates = [round(page.evaluate(PAN))]
            page.keyboard.press("+")
            page.keyboard.press("+")
            page.wait_for_timeout(1000)
            rates.append(round(page.evaluate(PAN)))
            show(frames_a_second_whole_and_zoomed=rates)
            times: dict[int, list[float | None]] = {0: [], 1000: []}
            for dwell in [1000] * 9 + [0] * 9:
                page.wait_for_timeout(dwell)
                page.evaluate(WATCH, SHOWN)
                page.keyboard.press("d")
                times[dwell].append(page.evaluate("window.wait"))
    show(next_image_ms=median(times[1000]), with_no_pause_ms=median(times[0]))


def main() -> None:
    parts = {"loop": loop, "folder": folder_of_many}
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("split", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--keep", type=Path, help="an empty folder for the work and screenshots")
    args = parser.parse_args()
    coco = json.loads((args.split / "train.json").read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.parts:
            parts[name](coco, Path(args.keep or scratch))


if __name__ == "__main__":
    main()
