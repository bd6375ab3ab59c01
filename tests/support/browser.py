"""Drives headless Chromium through its DevTools pipe, so that no port is opened."""

import base64
import fcntl
import json
import os
import select
import subprocess
import tempfile
import time

_KEY_CODES = {"Backspace": 8, "Tab": 9, "Enter": 13, "Escape": 27, "End": 35, "ArrowLeft": 37, "ArrowDown": 40}
_PATIENCE = 120
_FLAGS = [
    *("--headless", "--no-sandbox", "--remote-debugging-pipe", "--enable-unsafe-webgpu", "--disable-gpu-watchdog"),
    *("--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--disable-gpu-compositing",  # painting through a software GPU is many times slower
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
]


class Browser:
    def __init__(self, program, width=1280, height=760):
        self.events, self._buffer, self._serial, self._session = [], b"", 0, None
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        (commands, self._writer), (self._reader, replies) = os.pipe(), os.pipe()
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD, 10) for end in (commands, replies)]
        redirect = 'exec "$@" 3<&{} 4>&{}'.format(*ends)
        self._process = subprocess.Popen(
            ["bash", "-c", redirect, "bash", program, *_FLAGS, f"--user-data-dir={self._profile.name}"],
            pass_fds=ends,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for end in (commands, replies, *ends):
            os.close(end)
        target = self.send("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.send("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")
        self.resize(width, height)

    def resize(self, width=1280, height=760):
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def close(self):
        os.close(self._writer)  # which Chromium takes as the sign to leave
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.kill()
        os.close(self._reader)
        self._profile.cleanup()

    def _receive(self):
        while b"\0" not in self._buffer:
            assert select.select([self._reader], [], [], _PATIENCE)[0], "Chromium does not answer"
            chunk = os.read(self._reader, 1 << 20)
            assert chunk, "Chromium has ended"
            self._buffer += chunk
        message, _, self._buffer = self._buffer.partition(b"\0")
        return json.loads(message)

    def send(self, method, **params):
        self._serial += 1
        session = {"sessionId": self._session} if self._session else {}
        os.write(self._writer, json.dumps({"id": self._serial, "method": method, "params": params, **session}).encode())
        os.write(self._writer, b"\0")
        while (message := self._receive()).get("id") != self._serial:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def open(self, page):
        """Takes a path or a URL."""
        url = page if isinstance(page, str) else page.as_uri()
        self.events.clear()
        self.send("Page.navigate", url=url)
        self.wait_for(f"location.href == {json.dumps(url)} && document.readyState == 'complete'")

    def reload(self):
        self.evaluate("window.isOld = true")
        self.send("Page.reload")
        self.wait_for("!window.isOld && document.readyState == 'complete'")

    def travel(self, steps):
        """Presses the browser's Back, with -1, or its Forward."""
        history = self.send("Page.getNavigationHistory")
        entry = history["entries"][history["currentIndex"] + steps]
        self.send("Page.navigateToHistoryEntry", entryId=entry["id"])
        self.wait_for(f"location.href == {json.dumps(entry['url'])}")

    def evaluate(self, expression):
        reply = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def wait_for(self, expression):
        deadline = time.monotonic() + _PATIENCE
        while not self.evaluate(expression):
            assert time.monotonic() < deadline, f"never true: {expression}"
            time.sleep(0.05)

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.textContent)")

    def click(self, selector):
        box = self.evaluate(
            f"(e => (e.scrollIntoView({{block: 'nearest'}}), e.getClientRects()[0].toJSON()))"
            f"(document.querySelector({json.dumps(selector)}))"
        )
        point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for type in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=type, button="left", clickCount=1, **point)

    def press(self, *keys):
        for key in keys:
            text = {"text": key} if len(key) == 1 else {"text": "\r"} if key == "Enter" else {}
            code = _KEY_CODES.get(key, 0)
            self.send("Input.dispatchKeyEvent", type="keyDown", key=key, windowsVirtualKeyCode=code, **text)
            self.send("Input.dispatchKeyEvent", type="keyUp", key=key, windowsVirtualKeyCode=code)

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])

    def problems(self):
        """Console messages, uncaught exceptions and the browser's own complaints."""
        kinds = ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
        return [event["params"] for event in self.events if event.get("method") in kinds]

    def requests(self):
        sent = (event for event in self.events if event.get("method") == "Network.requestWillBeSent")
        return [event["params"]["request"]["url"] for event in sent]
