"""A server that a test starts on loopback, and a person's hands on its page."""

import http.client
import json
import queue
import threading
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import tifffile
import tiny
from PIL import Image

import maskwright
from maskwright.datasets.formats.project.stored import ImageLabels, key_of, read_record

SHOWN = '#stage[data-shown]:not([data-shown=""])'
NETWORK = """{
    const quick = window.fetch;
    const pause = (ms) => ms && new Promise((done) => setTimeout(done, ms));
    let [held, gate] = ["", Promise.withResolvers()];
    window.network = {
        lag: 0,
        hold: (part) => void (held = part),
        release() {
            gate.resolve();
            [held, gate] = ["", Promise.withResolvers()];
        },
    };
    window.fetch = async (address, options) => {
        if (held && address.includes(held)) await gate.promise;
        await pause(network.lag * Math.random());
        const reply = await quick(address, options);
        await pause(network.lag * Math.random());
        return reply;
    };
}"""
"""Runs before the page, so that a test can hold its requests back or slow them."""
OWN_SERVER_ALONE = """{
    const home = new URL(".", location.protocol === "http:" ? location : "http://none").href;
    const refuse = (address) => reportError(new Error(`The page asked for ${address}`));
    addEventListener("securitypolicyviolation", (event) => refuse(event.blockedURI));
    new PerformanceObserver((list) => {
        for (const { name } of list.getEntries()) if (!name.startsWith(home)) refuse(name);
    }).observe({ type: "resource", buffered: true });
}"""
"""Makes an error of any other request. Hearing of each one in Python would take longer."""


def write_scenes(folder, count=3, first_seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    scenes = [tiny.scene(seed, classes=1) for seed in range(first_seed, first_seed + count)]
    for number, scene in enumerate(scenes):
        Image.fromarray(scene.image).save(folder / f"{number}.png")
    return scenes


def write_blank_stack(file):
    tifffile.imwrite(file, np.zeros((2, 64, 64), np.uint8), imagej=True, metadata={"axes": "TYX"})


def stored(project, name, plane=0):
    return read_record(project / "labels" / f"{key_of(name, plane)}.json", ImageLabels)


def painted(item, size=(64, 64)):
    pixels, bitmap = np.zeros(size[::-1], bool), item.mask.bitmap()
    pixels[bitmap.region] = bitmap.pixels
    return pixels


def square(id, x=0, y=0, side=8, number=1):
    box = [x, y, x + side, y + side]
    mask = {"box": box, "runs": [0, side * side]}
    return {"id": id, "box": box, "mask": mask, "origin": "hand", "class": number}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, address):
        self.address, self.parts = address, urlsplit(address)

    def request(self, path, body=None, method=None, **headers):
        """The path goes as it is written, after the secret unless it starts with a slash."""
        connection = http.client.HTTPConnection("127.0.0.1", self.parts.port, timeout=60)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        whole = path if path.startswith("/") else self.parts.path + path
        try:
            connection.request(method or ("GET" if body is None else "POST"), whole, data, headers)
            answer = connection.getresponse()
            answer.content = answer.read()
            return answer
        finally:
            connection.close()

    def ask(self, path, body=None, method=None):
        answer = self.request(f"api/{path}", body, method)
        assert answer.status == 200, answer.content
        return json.loads(answer.content)


@contextmanager
def running(images, project, **options):
    addresses, cancel = queue.SimpleQueue(), threading.Event()

    def serve():
        try:
            quiet = {"port": 0, "no_browser": True, "on_ready": addresses.put, "cancel": cancel}
            maskwright.label(images, out=project, **quiet | options)
        except Exception as error:
            addresses.put(error)

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        if isinstance(address := addresses.get(timeout=120), Exception):
            raise address
        yield Server(address)
    finally:
        cancel.set()
        thread.join()


class Hands:
    """Places are in the image's pixels."""

    def __init__(self, page):
        self.page, self.mouse = page, page.mouse
        self._has_typed = False

    def press(self, *keys):
        self._has_typed = True
        for key in keys:
            self.page.keyboard.press(key)

    def button(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def sees(self, name, plane=0):
        self.page.wait_for_selector(f'#stage[data-shown="{key_of(name, plane)}"]')

    def reads(self, place, text):
        self.page.locator(place).get_by_text(text).first.wait_for()

    def saved(self):
        self.page.wait_for_selector("#saving:text-is('Saved')")

    def settled(self):
        """Wait two frames, in which the view follows a change of the layout."""
        self.page.evaluate(
            "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
        )

    def on_screen(self, *places):
        left, top, scale = self.view()
        return [[left + float(x) * scale, top + float(y) * scale] for x, y in places]

    def view(self):
        """Where the image's corner is on screen, and the length of its pixels there."""
        return self.page.evaluate("""async () => {
            const { scale, x, y } = (await import("./canvas/viewport.js")).view.value;
            const { left, top } = document.getElementById("stage").getBoundingClientRect();
            return [left + x, top + y, scale];
        }""")

    def click(self, *places, button="left", times=1, shift=False):
        self._begin_anew()
        if shift:
            self.page.keyboard.down("Shift")
        for x, y in self.on_screen(*places):
            self.mouse.click(x, y, button=button, click_count=times)
        if shift:
            self.page.keyboard.up("Shift")

    def double_click(self, name):
        """Both clicks go to one place, whatever the first puts there."""
        box = self.box_of(name)
        self._begin_anew()
        self.mouse.dblclick(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def box_of(self, name):
        """A button's. It has none at the moment when the page draws it again."""
        return until(self.page.get_by_role("button", name=name, exact=True).bounding_box)

    def _begin_anew(self):
        """Any key tells a new click from the second of a double click."""
        if not self._has_typed:
            self.page.keyboard.press("Shift")
        self._has_typed = False

    def hold(self, part):
        """Requests with this in their address wait until `release`."""
        self.page.evaluate("(part) => network.hold(part)", part)

    def release(self):
        self.page.evaluate("network.release()")

    def reload(self):
        self.page.reload()
        self.page.wait_for_selector(SHOWN)

    def drag(self, *places):
        first, *others = self.on_screen(*places)
        self.mouse.move(*first)
        self.mouse.down()
        for place in others:
            self.mouse.move(*place)
        self.mouse.up()

    def rectangle(self, x0, y0, x1, y1):
        """With the polygon tool."""
        self.press("p")
        self.drag((x0, y0), (x1, y0), (x1, y1), (x0, y1))

    def objects_shown(self):
        script = "async () => (await import('./state/sheet.js')).marks.value.objects"
        return self.page.evaluate(script)

    def colour_at(self, place):
        script = """([x, y]) => {
            const stage = document.getElementById("stage");
            const { left, top } = stage.getBoundingClientRect();
            return [...stage.getContext("2d").getImageData(x - left, y - top, 1, 1).data];
        }"""
        return tuple(self.page.evaluate(script, self.on_screen(place)[0])[:3])
