"""Uses the console in headless Chromium. Its argument is the strehl binary."""

import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from browser import Loop, Tunnel, laptop
from playwright.sync_api import expect

STREHL = sys.argv[1]
# Markup in a name must stay text.
RIG, FOLDER = "<img src=x>.toml", "<b>night"
QUICK = [
    "--lockstep",
    "--engine",
    "cpu",
    "--set",
    "sim.spots=gaussian",
    "--set",
    "trip.action=hold",
]
PANELS = ["camera", "slopes", "mirror", "residual", "spectrum", "latency", "star"]

COLOURS = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return new Set(new Uint32Array(data.buffer)).size;
}"""
OVERFLOW = """() => {
    const root = document.documentElement;
    return [root.scrollWidth - innerWidth, root.scrollHeight - innerHeight];
}"""


def shows(page, name, text):
    expect(page.locator(name)).to_contain_text(text)
    assert page.evaluate(OVERFLOW) == [0, 0], f"the page scrolls while it shows {text}"


def is_in(page, loop, state):
    expect(page.locator("#state")).to_have_text(state)
    assert loop.ctl("status")["state"] == state


def command(loop):
    """The actuators that are not at zero."""
    url, token = loop.link.split("#token=")
    request = Request(f"{url}v1/snapshot", b"", {"Authorization": f"Bearer {token}"})
    values = json.load(build_opener(ProxyHandler({})).open(request))["command"]
    return {actuator: value for actuator, value in enumerate(values) if value}


def every_panel_is_drawn(page):
    shows(page, "#spectrum footer", "strongest at")
    shows(page, "#strehl", re.compile(r"Strehl 0\.\d\d"))
    shows(page, "#notice", RIG)
    for name in PANELS:
        assert page.locator(f"#{name} canvas").evaluate(COLOURS) > 20, name
    assert "token" not in page.url
    page.click("#theme")
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def buttons_and_the_key_change_the_state(page, loop):
    for button, state in [
        ("hold", "held"),
        ("open", "open"),
        ("close", "closed"),
        ("park", "parked"),
    ]:
        page.click(f"#{button}")
        is_in(page, loop, state)
    page.keyboard.press("Escape")
    page.click("#close")
    shows(page, "#refusal", "the mirror is parked")
    page.click("#reset")
    is_in(page, loop, "open")
    page.click("#close")
    is_in(page, loop, "closed")
    page.fill("#folder", "half typ")
    page.keyboard.press("Escape")
    is_in(page, loop, "open")


def gain_and_leak_are_set_and_checked(page, loop):
    page.fill("#gain", "0.25")
    page.fill("#leak", "7")
    page.click("#set")
    shows(page, "#refusal", "control.leak")
    assert loop.ctl("status")["gain"] == 0.4
    page.fill("#leak", "0.95")
    page.keyboard.press("Enter")
    shows(page, "#answer", "set")
    status = loop.ctl("status")
    assert (status["gain"], status["leak"]) == (0.25, 0.95)
    loop.ctl("set", "gain=0.35")
    expect(page.locator("#gain")).to_have_value("0.35")


def a_click_pokes_the_actuator_under_it(page, loop):
    page.click("#flatten")
    shows(page, "#mirror footer", "0 to 0")
    mirror, place = page.locator("#mirror canvas"), {"x": 150, "y": 110}
    mirror.hover(position=place)
    shows(page, "#mirror footer", re.compile(r"actuator \d+"))
    actuator = int(re.search(r"\d+", page.inner_text("#mirror footer"))[0])
    page.fill("#amplitude", "5")
    mirror.click(position=place)
    shows(page, "#refusal", "mirror.max")
    page.fill("#amplitude", "1")
    mirror.click(position=place, modifiers=["Shift"])
    shows(page, "#poked", f"{actuator} poked")
    shows(page, "#saturated", "1 saturated")
    assert command(loop) == {actuator: -1}
    page.click("#clear")
    expect(page.locator("#poked")).to_be_empty()
    # A drag is no click.
    mirror.drag_to(mirror, source_position=place, target_position={"x": 190, "y": 150})
    shows(page, "#answer", "clear")
    assert command(loop) == {}


def a_recording_starts_and_stops(page, loop):
    page.fill("#folder", FOLDER)
    page.click("#record")
    shows(page, "#recording", re.compile(f"[1-9].* frames in {FOLDER}"))
    page.click("#record")
    shows(page, "#record", "Record")
    assert not loop.ctl("status")["recording"]["running"]
    assert Path(FOLDER, "manifest.json").exists()


def a_trip_gives_its_reason(page, loop):
    page.click("#close")
    is_in(page, loop, "closed")
    loop.ctl("set", "threshold=1e6")
    shows(page, "#notice", "the light was lost")
    is_in(page, loop, "tripped")
    loop.ctl("set", "threshold=20")
    page.click("#reset")
    is_in(page, loop, "open")


def what_is_out_of_date_says_so(page, loop, tunnel):
    tunnel.flowing.clear()
    shows(page, "#stamp", "Stale")
    expect(page.locator("#state")).to_have_text("stale")
    tunnel.flowing.set()
    expect(page.locator("#stamp")).to_be_hidden()
    tunnel.cut()
    shows(page, "#stamp", "Connection lost")
    expect(page.locator("#close")).to_be_disabled()
    page.click("#open")
    shows(page, "#refusal", "cannot be reached")
    tunnel.is_cut = False
    is_in(page, loop, "open")


def other_viewers_come_and_go(loop):
    script = Path(__file__).with_name("viewers.py")
    line = [sys.executable, script, loop.link, "--seconds", "0.3"]
    assert len(json.loads(subprocess.check_output(line))["reading"]) == 2


def a_silent_camera_leaves_the_state_current(page):
    fault = ["--set", "sim.fault=camera-silence", "--set", "sim.fault_frame=5"]
    with Loop(STREHL, "run", "--config", RIG, *QUICK, *fault) as loop:
        page.goto(loop.link)
        shows(page, "#notice", "the camera fell silent")
        shows(page, "#stamp", "No frames")
        is_in(page, loop, "tripped")
        expect(page.locator("#reset")).to_be_enabled()


def main():
    expect.set_options(timeout=60_000)
    subprocess.run([STREHL, "init"], check=True)
    Path("rig.toml").rename(RIG)
    with Loop(STREHL, "run", "--config", RIG, *QUICK) as loop, laptop() as page:
        tunnel, addresses, errors = Tunnel(loop.link), [], []
        page.on("request", lambda request: addresses.append(request.url))
        page.on("websocket", lambda socket: addresses.append(socket.url))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(tunnel.link)
        every_panel_is_drawn(page)
        assert errors == []
        buttons_and_the_key_change_the_state(page, loop)
        gain_and_leak_are_set_and_checked(page, loop)
        a_click_pokes_the_actuator_under_it(page, loop)
        a_recording_starts_and_stops(page, loop)
        a_trip_gives_its_reason(page, loop)
        other_viewers_come_and_go(loop)
        what_is_out_of_date_says_so(page, loop, tunnel)

        page.goto(f"http://{tunnel.origin}/#token=00")
        shows(page, "#state", "no access")
        page.goto(tunnel.link)
        is_in(page, loop, "open")
        loop.ctl("stop")
        shows(page, "#stamp", "The loop has ended")

        assert {urlsplit(address).netloc for address in addresses} == {tunnel.origin}
        a_silent_camera_leaves_the_state_current(page)
        # The browser itself notes each request that was refused or cut.
        expected = ("Failed to load resource", "WebSocket connection to")
        assert all(error.startswith(expected) for error in errors), errors
        assert not any("404" in error.split() for error in errors), errors


main()
