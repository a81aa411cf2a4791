"""Who gets in, and to what. Every request goes to the server that this file starts."""

import json
import queue
import webbrowser

import psutil
import pytest
from labelling.driving import running, square, write_scenes

from maskwright.datasets.formats.project.stored import key_of
from maskwright.labelling.server.guard import MAX_REQUEST_BYTES

KEY = key_of("0.png")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("entry")
    write_scenes(folder / "images")
    write_scenes(folder / "private", 1)
    (folder / "images" / "linked.png").symlink_to(folder / "private" / "0.png")
    (folder / "images" / "elsewhere").symlink_to(folder / "private")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with running(folder / "images", folder / "project") as server:
        (folder / "project" / "exports").mkdir()
        (folder / "project" / "exports" / "own.csv").write_text("a,b", encoding="utf-8")
        (folder / "project" / "exports" / "linked.png").symlink_to(folder / "private" / "0.png")
        yield server


def test_it_listens_on_loopback_alone(server):
    listening = [each.laddr for each in psutil.Process().net_connections() if not each.raddr]
    assert {each.ip for each in listening if each.port == server.parts.port} == {"127.0.0.1"}


@pytest.mark.parametrize("path", ["/", "/api/status", "/main.js", f"/{'0' * 32}/", "/%C3%A9/"])
def test_nothing_is_served_without_the_secret(server, path):
    answer = server.request(path)
    assert answer.status == 403 and server.parts.path.strip("/").encode() not in answer.content


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example", "Origin": "http://localhost.other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin(server, headers, status):
    assert server.request("api/stop", {}, **headers).status == status


def test_the_browser_is_given_an_address_that_works_once(folder, monkeypatch):
    opened = queue.SimpleQueue()
    monkeypatch.setattr(webbrowser, "open", opened.put)
    with running(folder / "images", folder / "other", no_browser=False) as server:
        ticket = "/" + opened.get(timeout=60).rpartition("/")[2]
        assert ticket not in server.address
        assert server.request(ticket).getheader("Location") == server.parts.path
        assert server.request(ticket).status == 403


def test_only_our_own_files_are_served(server, folder):
    assert server.request("files/exports/own.csv").content == b"a,b"
    assert [each["name"] for each in server.ask("images")] == ["0.png", "1.png", "2.png"]
    for path in (
        "files/../private/0.png",
        "files/exports/%2e%2e/%2e%2e/private/0.png",
        "files/exports/..%5c..%5cprivate%5c0.png",
        f"files/{folder}/private/0.png",
        "files/exports/linked.png",
        "files/exports/%00",
        f"files/exports/{'a' * 5000}",
        "../verb.py",
        f"api/images/{key_of('linked.png')}",
        f"api/images/{key_of('../private/0.png')}/labels",
        f"api/images/{KEY}-7",
    ):
        assert server.request(path).status == 404, path


def test_an_image_that_becomes_a_link_is_not_served(folder, tmp_path):
    write_scenes(tmp_path / "images", 1)
    with running(tmp_path / "images", tmp_path / "project") as server:
        (tmp_path / "images" / "0.png").unlink()
        (tmp_path / "images" / "0.png").symlink_to(folder / "private" / "0.png")
        assert server.request(f"api/images/{KEY}/tile?level=0&column=0&row=0").status == 404


def test_requests_are_bounded(server):
    path = f"api/images/{KEY}/changes"
    assert server.request(path, b"", Content_Length=str(MAX_REQUEST_BYTES + 1)).status == 413
    assert server.request(path, b"0\r\n\r\n", Transfer_Encoding="chunked").status == 411


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"mask": {"box": [0, 0, 8, 8], "runs": [0, 5]}}, "don't fill"),
        ({"mask": {"box": [0, 0, 10**6, 10**6], "runs": [0, 10**12]}}, "at most"),
        ({"box": [60, 60, 68, 68]}, "past the image"),
        ({"box": [8, 8, 8, 9]}, "no area"),
        ({"class": 9}, "class"),
        ({"id": "../a"}, "id"),
    ],
)
def test_a_bad_change_is_refused_whole(server, fault, cause):
    change = {"add": {"objects": [square("good"), square("bad") | fault]}}
    answer = server.request(f"api/images/{KEY}/changes", change)
    assert answer.status in (400, 422) and cause in answer.content.decode()
    assert not server.ask(f"images/{KEY}/labels")["objects"]


@pytest.mark.parametrize(
    "body", [b"{", b"\xff", b"[" * 100_000, json.dumps({"view": [1]}).encode()]
)
def test_a_request_that_makes_no_sense_is_refused(server, body):
    assert server.request(f"api/images/{KEY}/outline", body).status == 400


def test_another_page_in_the_browser_gets_nowhere(server, browser):
    """The same server under its other name is another origin, and so stands in for a stranger."""
    page, change = browser.new_page(bypass_csp=True), {"add": {"objects": [square("foreign")]}}
    assert page.goto(f"http://localhost:{server.parts.port}/").status == 403
    post = "([to, body]) => fetch(to, {method: 'POST', mode: 'no-cors', body}).then(() => 'sent')"
    address = f"{server.address}api/images/{KEY}/changes"
    assert page.evaluate(post, [address, json.dumps(change)]) == "sent"
    assert not server.ask(f"images/{KEY}/labels")["objects"]
