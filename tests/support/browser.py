"""Headless Chromium, driven over its DevTools protocol."""

import itertools
import json
import os
import re
import shutil
from contextlib import asynccontextmanager

import aiohttp

from moorage.lab.processes import LOOPBACK, Process
from tests.support.needs import need
from tests.support.waiting import eventually

_SHELL = "/usr/lib/chromium/chromium-headless-shell"
"""Not its wrapper in /usr/bin, which would leave it running."""
_FLAGS = (
    *("--headless", "--disable-gpu", "--no-first-run", "--disable-dev-shm-usage", "--remote-debugging-port=0"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server", "--hide-scrollbars"),
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",
)


class Tab:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count(1)
        self.events = []

    async def send(self, method, **params):
        await self._socket.send_json({"id": (number := next(self._ids)), "method": method, "params": params})
        while (message := await self._socket.receive_json()).get("id") != number:
            self.events.append(message)
            if message.get("method") == "Page.javascriptDialogOpening":
                raise AssertionError(f"the page opened a dialog: {message}")
        assert "error" not in message, message
        return message["result"]

    async def open(self, url, width=1400, height=900):
        await self.send(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False
        )
        await self.send("Page.navigate", url=url)

    async def evaluate(self, script):
        answer = await self.send("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    async def each(self, selector, of="it.innerText"):
        """`of` is evaluated for each visible element, as `it`."""
        visible = f"[...document.querySelectorAll({json.dumps(selector)})].filter((it) => it.checkVisibility())"
        return await self.evaluate(f"{visible}.map((it) => {of})")

    async def shows(self, selector, words):
        async def probe():
            return any(words in text for text in await self.each(selector))

        try:
            await eventually(probe, 30)
        except AssertionError:
            raise AssertionError(
                f"{selector} never showed {words!r}: {await self.each('body')} {self.errors}"
            ) from None

    async def click(self, selector, across=0.5):
        """With the mouse, so far across the element's width."""
        box = "(it.scrollIntoView({block: 'center'}), it.getBoundingClientRect().toJSON())"
        found = await self.evaluate(f"((it) => {box})(document.querySelector({json.dumps(selector)}))")
        x, y = found["x"] + across * found["width"], found["y"] + found["height"] / 2
        for kind in ("mousePressed", "mouseReleased"):
            await self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    async def type(self, selector, text):
        await self.evaluate(f"((it) => (it.focus(), it.select()))(document.querySelector({json.dumps(selector)}))")
        await self.send("Input.insertText", text=text)

    async def press(self, key):
        code = {"Tab": 9, "Enter": 13, "ArrowRight": 39}[key]
        for kind in ("rawKeyDown", "keyUp"):
            await self.send("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code)

    async def warns(self, words):
        """Waits for a notice of staleness, and checks that it is in sight and that nothing looks live."""
        await self.shows("#notice", words)
        box = "it.getBoundingClientRect()"
        assert await self.each("#notice", f"{box}.top >= 0 && {box}.bottom <= innerHeight") == [True]
        assert re.search(r"since 20.* UTC", (await self.each("#notice"))[0])
        [colour] = await self.each("#live", "getComputedStyle(it).color")
        red, green, _ = map(int, re.findall(r"\d+", colour))
        assert red > green

    async def is_fresh(self):
        return not await self.each("#notice") and bool(await self.each("#board"))

    def _heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    @property
    def requested(self):
        return [each["request"]["url"] for each in self._heard("Network.requestWillBeSent")]

    @property
    def errors(self):
        """Exceptions, and what the content security policy has refused."""
        logged = [each["entry"] for each in self._heard("Log.entryAdded")]
        return self._heard("Runtime.exceptionThrown") + [each["text"] for each in logged if each["source"] != "network"]


@asynccontextmanager
async def browser(folder):
    program = shutil.which(_SHELL) or shutil.which("chromium")
    need(program, "Chromium")
    (profile := folder / "profile").mkdir(parents=True)
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)  # it refuses to start otherwise
    command = [program, *_FLAGS, *as_root, f"--user-data-dir={profile}", "about:blank"]
    process, note = Process("chromium", command, folder / "chromium.log"), profile / "DevToolsActivePort"

    async def listens():
        return note.exists() and "\n" in note.read_text()

    try:
        await process.until(listens)
        async with aiohttp.ClientSession(f"http://{LOOPBACK}:{note.read_text().split()[0]}") as session:
            target = await (await session.put("/json/new")).json()
            async with session.ws_connect(f"/devtools/page/{target['id']}", max_msg_size=0) as socket:
                tab = Tab(socket)
                for domain in ("Page", "Runtime", "Log", "Network"):
                    await tab.send(f"{domain}.enable")
                yield tab
    finally:
        process.stop()
