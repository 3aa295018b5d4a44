"""Models by their name, from a mock hub on the loopback interface."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from tests.experiments.language.folders import MODELS

GREEDY = ["generate", "--prompt", "The kettle", "--temperature", 0, "--model"]


class Answers(BaseHTTPRequestHandler):
    """Serves the fixtures as lab/NAME. The server's `refusal` is a status, an error code, and which requests."""

    def do_HEAD(self):
        self.server.asked.append(f"{self.command} {self.path}")
        _, _, name, _, _, file = self.path.split("/")
        status, code, body = 200, None, b""
        if self.server.refusal and self.server.refusal[2] in self.server.asked[-1]:
            status, code, _ = self.server.refusal
        elif not (MODELS / name).is_dir():
            status, code = 401, "RepoNotFound"
        elif not (MODELS / name / file).is_file():
            status, code = 404, "EntryNotFound"
        else:
            body = (MODELS / name / file).read_bytes()
        self.send_response(status)
        headers = {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha256(body).hexdigest(), "Content-Length": len(body)}
        for header, value in (headers | ({"X-Error-Code": code} if code else {})).items():
            self.send_header(header, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Answers) as server:
        server.asked, server.refusal = [], None
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)  # or the client asks once on its own account
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["lab/gpt2-control", "lab/gpt2-sharded"])
def test_a_download_is_announced_and_then_the_hub_is_not_asked_again(lab, hub, name):
    first = lab.run(*GREEDY, name)
    assert first.out == "The kettle is on.\n"
    assert f"Downloading {name}: 1 MB" in first.err
    hub.asked.clear()
    second = lab.run(*GREEDY, name)
    assert (second.out, second.err, hub.asked) == (first.out, "", [])


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        (401, "GatedRepo", "it is gated"),
        (403, "GatedRepo", "it is gated"),
        (401, "RepoNotFound", "no public model of that name"),
        (403, None, "refused access to it (HTTP 403)"),
        (429, None, "limiting your requests"),
        (503, None, "out of service (HTTP 503)"),
    ],
)
def test_a_refusal_or_an_outage_is_reported_as_such_without_retries(lab, hub, status, code, expected):
    hub.refusal = status, code, ""
    assert expected in lab.run(*GREEDY, "lab/gpt2-control", status=2).err
    assert len(hub.asked) == 1


def test_an_outage_is_not_taken_for_a_missing_file(lab, hub):
    hub.refusal = 503, None, "generation_config.json"
    assert "out of service" in lab.run(*GREEDY, "lab/gpt2-control", status=2).err
    hub.refusal = None
    assert lab.run(*GREEDY, "lab/gpt2-control").out == "The kettle is on.\n"


def test_a_download_that_is_refused_after_its_size_was_given(lab, hub):
    hub.refusal = 403, None, "GET /lab/gpt2-control/resolve/main/model.safetensors"
    assert "refused access" in lab.run(*GREEDY, "lab/gpt2-control", status=2).err


def test_a_hub_that_cannot_be_reached(lab, hub):
    hub.shutdown()
    hub.server_close()
    assert "Check the name and the network" in lab.run(*GREEDY, "lab/gpt2-control", status=2).err


def test_offline_with_no_copy(lab, hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE is set" in lab.run(*GREEDY, "lab/gpt2-control", status=2).err


def test_a_mistyped_folder_is_no_question_for_the_hub(lab, hub):
    assert "no such folder" in lab.run(*GREEDY, "runs/text/gru", status=2).err
    assert not hub.asked
