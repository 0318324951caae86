"""Serves Rerun's web viewer and its data relay on loopback, with no usage analytics.

The servers run in a child process, whose configuration directory disables analytics without
changing the user's. Rerun's page also requests web fonts and its latest release, so the browser
gets it through a proxy that confines it to loopback.
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from aads_ros.errors import AadsError

HOST = "127.0.0.1"
PREFERRED_PAGE_PORT = 9090
RELAY_MEMORY_LIMIT = "1GiB"  # beyond it, a browser that connects later misses the oldest data
RELAY_VARIABLE = "AADS_VIEWER_RELAY"  # tells the viewer node of a relay that outlives it
CONTENT_SECURITY_POLICY = (
    f"default-src 'self' http://{HOST}:* 'unsafe-inline' 'unsafe-eval' blob: data:"
)
_REMOTE_LINK = re.compile(rb'<link\b[^>]*"https://[^>]*>')  # the policy does not stop preconnects


class ViewerAddress(NamedTuple):
    """The page that a browser opens, and the relay to which recordings connect."""

    page_url: str
    relay_url: str


@contextmanager
def serve_viewer() -> Iterator[ViewerAddress]:
    """Run the servers for the duration of the block, or until this process is killed."""
    if not find_spec("rerun_bindings"):
        raise AadsError("the viewer needs Rerun: pip install '.[view]' in the repository")
    with subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={"RUST_LOG": "error", **os.environ},
        start_new_session=True,
    ) as server:
        assert server.stdout is not None
        if not (line := server.stdout.readline()):
            raise AadsError(f"the viewer's server ended with status {server.wait()}")
        yield ViewerAddress(*json.loads(line))


@contextmanager
def share_viewer() -> Iterator[ViewerAddress]:
    """Like `serve_viewer`, and a viewer node that the block starts logs to this server."""
    with serve_viewer() as address:
        os.environ[RELAY_VARIABLE] = address.relay_url
        try:
            yield address
        finally:
            del os.environ[RELAY_VARIABLE]


def wait_for_interrupt() -> None:
    """Block until Ctrl-C."""
    with suppress(KeyboardInterrupt):
        signal.pause()


def _disable_analytics(directory: Path) -> None:
    """Make the empty `directory` Rerun's configuration directory, with analytics disabled."""
    os.environ.update(XDG_CONFIG_HOME=str(directory), XDG_DATA_HOME=str(directory))
    config_path = directory / "rerun" / "analytics.json"
    config_path.parent.mkdir()
    config = {"analytics_enabled": False, "analytics_id": uuid.UUID(int=0).hex}
    config |= {"config_file_path": str(config_path), "data_dir_path": str(directory / "data")}
    config_path.write_text(json.dumps(config))
    import rerun_bindings

    if rerun_bindings.analytics_allowed():
        sys.exit("aads: cannot disable Rerun's analytics here; run `rerun analytics disable`")


def _create_proxy(asset_port: int) -> ThreadingHTTPServer:
    """Return a server that forwards to Rerun's on `asset_port`, with `CONTENT_SECURITY_POLICY`."""

    class ProxyHandler(BaseHTTPRequestHandler):
        """Answers one request for a file of the web viewer."""

        def do_GET(self) -> None:
            """Send Rerun's response for the requested path, without links to other hosts."""
            connection = HTTPConnection(HOST, asset_port)
            connection.request("GET", self.path)
            with connection.getresponse() as response:
                body, content_type = response.read(), response.getheader("Content-Type", "")
            connection.close()
            body = _REMOTE_LINK.sub(b"", body) if "html" in content_type else body
            self.send_response(HTTPStatus(response.status))
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Security-Policy", CONTENT_SECURITY_POLICY)
            with suppress(ConnectionError):  # the browser has left the page
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_arguments: object) -> None:
            """Log nothing."""

    try:
        return ThreadingHTTPServer((HOST, PREFERRED_PAGE_PORT), ProxyHandler)
    except OSError:
        return ThreadingHTTPServer((HOST, 0), ProxyHandler)


def _run_servers() -> None:
    """Print the `ViewerAddress` as JSON, and serve until the parent closes standard input."""
    with tempfile.TemporaryDirectory(prefix="aads-") as directory:
        _disable_analytics(Path(directory))
        import rerun

        relay = rerun.RecordingStream("aads relay", send_properties=False)
        relay_url = relay.serve_relay(bind_ip=HOST, server_memory_limit=RELAY_MEMORY_LIMIT)
        with socket.create_server((HOST, 0)) as probe:
            asset_port = probe.getsockname()[1]
        rerun.serve_web_viewer(bind_ip=HOST, web_port=asset_port, open_browser=False)
        proxy = _create_proxy(asset_port)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        query = f"url={quote(relay_url, safe=':/')}&hide_welcome_screen&theme=dark"
        print(json.dumps([f"http://{HOST}:{proxy.server_port}/?{query}", relay_url]), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    _run_servers()
