"""A server on loopback that answers downloads as Hugging Face does."""

import contextlib
import hashlib
import http.server
import threading

from huggingface_hub import constants

OLD, NEW = "1" * 40, "2" * 40
_REFUSALS = {"gated": (401, "GatedRepo"), "forbidden": (403, ""), "broken": (418, "")}


class Hub(http.server.HTTPServer):
    """Serves `our/model`, whose `commits` are folders, and refuses `our/gated` and the like."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.branches, self.requests = {}, {"main": OLD}, 0

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests += 1
        _, _, model, _, revision, name = (self.path.split("/") + [""] * 4)[:6]
        commit, content = self.server.branches.get(revision, revision), b""
        if model != "model":
            status, code = _REFUSALS.get(model, (401, "RepoNotFound"))
        elif commit not in self.server.commits:
            status, code = 404, "RevisionNotFound"
        elif not (file := self.server.commits[commit] / name).is_file():
            status, code = 404, "EntryNotFound"
        else:
            status, code, content = 200, "", file.read_bytes()
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(monkeypatch, cache):
    """Points the client at a new `Hub`, with an empty cache and no token."""
    hub = Hub()
    address = f"http://127.0.0.1:{hub.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template}
    settings |= {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": False}
    settings |= {"HF_HUB_DISABLE_IMPLICIT_TOKEN": True, "HF_HUB_DISABLE_TELEMETRY": True}
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield hub
    finally:
        hub.stop()
