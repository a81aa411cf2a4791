"""Downloading weights, from a stand-in for the hub on this machine."""

import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import timm
from huggingface_hub import constants, file_download, hf_hub_url, utils

from maskwright.models import hub
from maskwright.models.backbones import dinov2
from maskwright.models.prompted import weights

REPOSITORY = "facebook/dinov2-small"
PINNED = hub.REVISIONS[REPOSITORY]


@pytest.fixture
def point_at(monkeypatch, tmp_path):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    # Before 1.0, the client copies the template, and a session keeps the mode that it began in.
    reset_sessions = getattr(utils, "reset_sessions", lambda: None)

    def point(port, offline=False):
        template = f"http://127.0.0.1:{port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        for module in (constants, file_download):
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        assert hf_hub_url(REPOSITORY, "file").startswith(f"http://127.0.0.1:{port}/")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        reset_sessions()

    yield point
    reset_sessions()


@pytest.fixture
def server(point_at):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            running.asked.append(self.path)
            self.send_response(running.status)
            for name, value in (running.headers | {"Content-Length": "7"}).items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"weights")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Hub) as running:
        running.asked, running.status, running.headers = [], 200, {}
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        point_at(running.server_port)
        yield running
        running.shutdown()


def failure():
    with pytest.raises(hub.DownloadError, match=r"from 127\.0\.0\.1: ") as caught:
        hub.hub_weights(REPOSITORY, "weights", None)
    return str(caught.value)


def test_the_pinned_revision_is_fetched_once(server):
    server.headers = {"X-Repo-Commit": PINNED, "ETag": '"1"'}
    assert hub.hub_weights(REPOSITORY, "weights", None).read_bytes() == b"weights"
    assert set(server.asked) == {f"/{REPOSITORY}/resolve/{PINNED}/model.safetensors"}
    server.status = 503
    assert hub.hub_weights(REPOSITORY, "weights", None).read_bytes() == b"weights"


def test_the_weights_of_every_preset_are_pinned():
    backbones = [timm.get_pretrained_cfg(name).hf_hub_id for name in ("resnet18", "resnet50")]
    for repository in (*dinov2.REPOSITORIES.values(), weights.REPOSITORY, *backbones):
        assert re.fullmatch("[0-9a-f]{40}", hub.REVISIONS[repository])


@pytest.mark.parametrize(
    ("status", "cause"),
    [(403, "refuses access"), (404, "no such file"), (503, "try later"), (200, "sign-in page")],
)
def test_the_servers_answer_is_named_and_not_retried(status, cause, server):
    server.status = status
    assert cause in failure()
    assert len(server.asked) == 1


def test_offline_mode_is_named(server, point_at):
    point_at(server.server_port, offline=True)
    assert "HF_HUB_OFFLINE" in failure()


def test_a_refused_connection_is_named(point_at):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # It never listens.
        point_at(ours.getsockname()[1])
        assert re.search("refused|timed out", failure())
