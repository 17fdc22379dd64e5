"""Connects viewers to a console, some of which never read, and counts their pictures.

    strehl accept --preset xao --out watched --console &
    python3 tests/python/viewers.py "$(strehl ctl console)" --viewers 3

It ends with the loop, or after --seconds, and needs only the standard library.
"""

import argparse
import base64
import json
import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

# An empty text message, with a mask of zeros.
ANSWER = bytes([0x81, 0x80, 0, 0, 0, 0])


def connect(link):
    address = urlsplit(link)
    token = parse_qs(address.fragment)["token"][0]
    viewer = socket.create_connection((address.hostname, address.port), timeout=60)
    viewer.sendall(
        f"GET /v1/console HTTP/1.1\r\nHost: {address.netloc}\r\n"
        "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n"
        f"Authorization: Bearer {token}\r\n\r\n".encode()
    )
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := viewer.recv(1)):
        head += byte
    if not head.startswith(b"HTTP/1.1 101"):
        sys.exit(f"the console refused a viewer: {head.decode()}")
    return viewer


def watch(viewer, until):
    stream, seen = viewer.makefile("rb"), {"pictures": 0, "bytes": 0}
    try:
        while time.monotonic() < until and len(start := stream.read(2)) == 2:
            extra = stream.read({126: 2, 127: 8}.get(start[1], 0))
            packet = stream.read(int.from_bytes(extra, "big") or start[1])
            seen["bytes"] += len(packet)
            header = json.loads(packet[: packet.index(b"\n")])
            if header["kind"] == "picture":
                if header["ended"]:
                    break
                seen["pictures"] += 1
                viewer.sendall(ANSWER)
    except ConnectionError:
        pass
    return seen


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("link")
    parser.add_argument("--viewers", type=int, default=3)
    parser.add_argument("--stalled", type=int, default=1, help="how many never read")
    parser.add_argument("--seconds", type=float, default=float("inf"))
    options = parser.parse_args()
    if not 0 <= options.stalled < options.viewers:
        parser.error("at least one viewer must read")
    viewers = [connect(options.link) for _ in range(options.viewers)]
    start, reading = time.monotonic(), viewers[options.stalled :]
    with ThreadPoolExecutor(len(reading)) as pool:
        seen = list(pool.map(lambda v: watch(v, start + options.seconds), reading))
    seconds = round(time.monotonic() - start, 1)
    print(json.dumps({"seconds": seconds, "stalled": options.stalled, "reading": seen}))
    sys.exit(0 if all(viewer["pictures"] for viewer in seen) else 1)


if __name__ == "__main__":
    main()
