"""Headless Chromium, driven through its DevTools pipe. It can reach no host but 127.0.0.1."""

import contextlib
import json
import os
import socket
import subprocess

from serving import HOST, PATIENCE_SECONDS, wait_until

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # which does not work for root, or in most containers
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--log-level=3",
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-sync",
    "--disable-features=MediaRouter,NetworkTimeServiceQuerying,OptimizationHints",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
]
KEY_CODES = {"Enter": 13, "Escape": 27, "Tab": 9, "ArrowRight": 39}
SHIFT = 8


class Pipe:
    """JSON messages, each ended by a NUL. `events` gathers those that answer no command."""

    def __init__(self, connection):
        self._connection = connection
        self._unread = b""
        self._last_id = 0
        self.events = []

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._connection.recv(1 << 20)
            assert more, "the browser has ended"
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, session=None, **params):
        self._last_id += 1
        command = {"id": self._last_id, "method": method, "params": params}
        command |= {"sessionId": session} if session else {}
        self._connection.sendall(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self._last_id:
            self.events.append(message)
        assert "error" not in message, f"{method}: {message['error']}"
        return message["result"]


class Tab:
    """Clicks and keys are real input events, so they reach only what a user could reach."""

    def __init__(self, pipe):
        self._pipe = pipe
        target = pipe.call("Target.createTarget", url="about:blank")
        self._session = pipe.call("Target.attachToTarget", flatten=True, **target)["sessionId"]
        for domain in "Network", "Runtime", "Log", "Page":
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def call(self, method, **params):
        return self._pipe.call(method, self._session, **params)

    def events(self, method):
        """The parameters of each such event since `visit`."""
        self.evaluate("0")  # reads up to the present
        return [event["params"] for event in self._pipe.events if event["method"] == method]

    def visit(self, url, width=1000, height=700, phone=False):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": phone}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        self.call("Emulation.setTouchEmulationEnabled", enabled=phone)
        self._pipe.events.clear()
        self.call("Page.navigate", url=url)
        wait_until(lambda: self.events("Page.loadEventFired"), "the page has loaded")

    def evaluate(self, script):
        """The script's value. `$` and `$$` find one element or all, as in the console."""
        options = {"returnByValue": True, "awaitPromise": True, "includeCommandLineAPI": True}
        outcome = self.call("Runtime.evaluate", expression=script, **options)
        assert "exceptionDetails" not in outcome, outcome["exceptionDetails"]
        return outcome["result"].get("value")

    def wait_for(self, script):
        return wait_until(lambda: self.evaluate(script), script)

    def texts(self, selector):
        """The text of each match that is shown."""
        shown = f"$$({selector!r}).filter(node => node.checkVisibility())"
        return self.evaluate(f"{shown}.map(node => node.innerText)")

    def click(self, selector):
        # The page scrolls in the frame after it grows, which would move the target.
        self.evaluate("new Promise(go => requestAnimationFrame(() => requestAnimationFrame(go)))")
        box = self.evaluate(f"""{{
            const node = $({selector!r});
            node.scrollIntoView({{block: "nearest"}});
            node.getBoundingClientRect().toJSON();
        }}""")
        assert box["width"], f"{selector} is not shown"
        point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point)

    def type(self, text):
        self.call("Input.insertText", text=text)

    def press(self, key, modifiers=0):
        stroke = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key], "modifiers": modifiers}
        text = "\r" if key == "Enter" else ""
        self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **stroke)
        self.call("Input.dispatchKeyEvent", type="keyUp", **stroke)


@contextlib.contextmanager
def open_tab(chromium, home):
    """Yields a Tab of a new browser, which keeps all its files in `home`."""
    ours, theirs = socket.socketpair()
    ours.settimeout(PATIENCE_SECONDS)
    # Chromium reads descriptor 3 and writes 4, which only a shell can set up for a child.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&0 </dev/null', "sh", chromium, *FLAGS]
    with theirs:
        process = subprocess.Popen(
            [*command, f"--user-data-dir={home}"],
            stdin=theirs,
            env={"HOME": home, "PATH": os.defpath, "DBUS_SYSTEM_BUS_ADDRESS": "disabled:"},
        )
    try:
        with ours:
            yield Tab(Pipe(ours))
        process.wait(PATIENCE_SECONDS)  # it ends with its pipe
    finally:
        process.kill()
