"""Serves the page and its numbers, to this computer only. It reads no file that a request names."""

import json
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from threading import Lock, Thread
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from retilt.errors import RetiltError, require_number
from retilt.playground import lessons

LOOPBACK = "127.0.0.1"
FILES = {"/": ("page.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
LESSONS: dict[str, tuple[Callable[..., dict[str, Any]], dict[str, tuple[float, float]]]] = {
    "/tilt": (lessons.tilted, {"mean": (-2.5, 2.5), "variance": (0.2, 4)}),
    "/nce": (
        lessons.contrasted,
        {"mean": (-4, 4), "spread": (0.5, 3), "steps": (0, lessons.MOST_STEPS)},
    ),
}
POLICY = "default-src 'self'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"

_fitting = Lock()  # BLAS's thread limit belongs to the whole process


class _Handler(BaseHTTPRequestHandler):
    timeout = 30

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        # Another site can point its own name at this address; its requests carry that name.
        if self.headers.get("Host", "").partition(":")[0].lower() not in (LOOPBACK, "localhost"):
            self._send(403, "text/plain", f"Open the playground at {LOOPBACK}.")
        elif address.path in FILES:
            name, kind = FILES[address.path]
            self._send(200, kind, files("retilt.playground").joinpath(name).read_text("utf-8"))
        elif address.path in LESSONS:
            try:
                self._send(200, "application/json", _answer(address.path, address.query))
            except RetiltError as error:
                self._send(400, "text/plain", str(error))
        else:
            self._send(404, "text/plain", "There is no such page.")

    def _send(self, status: int, kind: str, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with suppress(ConnectionError):  # the tab was closed
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Playing makes many requests a second, which would flood the terminal."""


def _answer(path: str, query: str) -> str:
    (lesson, ranges), given = LESSONS[path], dict(parse_qsl(query))
    settings: dict[str, Any] = {name: given.get(name) for name in ranges}
    for name, (low, high) in ranges.items():
        with suppress(TypeError, ValueError):
            settings[name] = float(settings[name])
        require_number(name, settings[name], low, high)
    with _fitting:
        return json.dumps(lesson(**settings), default=lambda array: array.tolist())


def make_server(port: int = 0) -> ThreadingHTTPServer:
    """Bound to the loopback address, and not yet serving. Port 0 is any free one."""
    require_number("port", port, 0, 65_535, whole=True)
    try:
        return ThreadingHTTPServer((LOOPBACK, port), _Handler)
    except OSError as error:
        raise RetiltError(
            f"Cannot listen on port {port}: {error.strerror}. Leave --port out to take a free one."
        ) from error


def serve(port: int = 0, *, browser: bool = True) -> None:
    """Until Ctrl-C."""
    with make_server(port) as server, suppress(KeyboardInterrupt):
        url = f"http://{LOOPBACK}:{server.server_port}/"
        print(f"The playground is at {url} (Ctrl-C stops it).", flush=True)
        if browser:  # a text browser would hold this thread until it is closed
            Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.serve_forever()
