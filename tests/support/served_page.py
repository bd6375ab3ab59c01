"""Runs a script in headless Chromium with WebGPU, on a page whose folder is served from the loopback address."""

import json
import os
import queue
import signal
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

_FLAGS = [
    *("--headless", "--no-sandbox", "--enable-unsafe-webgpu", "--no-first-run", "--disable-gpu-watchdog"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
]
_PAGE = """<!doctype html><link rel="icon" href="data:,"><script type="module">
const reply = (answer) => fetch("/", { method: "POST", body: JSON.stringify(answer) });
import("./script.js").then((script) => script.default()).then(
  (value) => reply({ value }), (error) => reply({ error: `${error}\\n${error.stack}` }));
</script>"""


class _Handler(SimpleHTTPRequestHandler):
    def do_POST(self):
        self.server.answers.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def served(folder):
    """Gives the URL of the folder."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def run_script(chromium, folder, script, seconds=600):
    """Gives what the default export of this ES module returns."""
    (folder / "script.js").write_text(script)
    (folder / "script.html").write_text(_PAGE)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
    ):
        server.answers = queue.Queue()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [
            chromium,
            *_FLAGS,
            f"--user-data-dir={profile}",
            f"http://127.0.0.1:{server.server_port}/script.html",
        ]
        browser = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
        )
        try:
            answer = server.answers.get(timeout=seconds)
        finally:
            os.killpg(browser.pid, signal.SIGKILL)
            browser.wait()
            server.shutdown()
    assert "error" not in answer, answer["error"]
    return answer.get("value")
