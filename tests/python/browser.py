"""A loop, a tunnel to it, and headless Chromium at the other end."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import threading
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class Loop:
    """A running loop. Its home is the folder `home`, in the working folder."""

    def __init__(self, strehl, *arguments):
        self.strehl = strehl
        self.process = subprocess.Popen(
            # A loop in lockstep takes all the time that it can get.
            ["nice", "-n", "19", strehl, *arguments],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"HOME": os.path.abspath("home")},
        )
        log = []
        for line in self.process.stderr:
            log.append(line)
            if "#token=" in line:
                self.link = line.split()[-1]
                return
        raise AssertionError(f"no link was printed: {log}")

    def ctl(self, *words):
        line = [self.strehl, "ctl", *words, "--json", "--pid", str(self.process.pid)]
        return json.loads(subprocess.check_output(line))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


class Tunnel:
    """Forwards another local port to a link's, as `ssh -L` does."""

    def __init__(self, link):
        address = urlsplit(link)
        self.far = (address.hostname, address.port)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.origin = f"localhost:{self.listener.getsockname()[1]}"
        self.link = f"http://{self.origin}/#{address.fragment}"
        self.ends, self.is_cut, self.flowing = [], False, threading.Event()
        self.flowing.set()
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        while True:
            near, _ = self.listener.accept()
            try:
                if self.is_cut:
                    raise ConnectionRefusedError
                far = socket.create_connection(self.far)
            except ConnectionError:
                near.close()
                continue
            self.ends.append(near)
            for ends in [(near, far), (far, near)]:
                threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                self.flowing.wait()
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        self.is_cut = True
        for end in self.ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def laptop(**options):
    """A page of 1366 x 768."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "there is no chromium on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1366, "height": 768}, **options)
        page.set_default_timeout(60_000)
        yield page
        browser.close()
