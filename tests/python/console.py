"""Uses the console in headless Chromium. Its argument is the strehl binary."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
from browser import Loop, Tunnel, laptop
from console_layout import SCREENS, nothing_is_cut_off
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
    "--set",
    "record.segment_frames=50",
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


def ask(loop, route):
    url, token = loop.link.split("#token=")
    request = Request(f"{url}v1/{route}", b"", {"Authorization": f"Bearer {token}"})
    return build_opener(ProxyHandler({})).open(request)


def command(loop):
    """The actuators that are not at zero."""
    values = json.load(ask(loop, "snapshot"))["command"]
    return {actuator: value for actuator, value in enumerate(values) if value}


def posts(page):
    """A list that gathers the route of each request that the page posts from now on."""
    routes = []

    def note(request):
        if request.method == "POST":
            routes.append(urlsplit(request.url).path.removeprefix("/v1/"))

    page.on("request", note)
    return routes


def enter(page, field, text):
    """Types key by key, as a person does: `fill` would pass over what a field does to keys."""
    page.locator(field).select_text()
    page.keyboard.press("Delete")
    page.keyboard.type(text)


def law(loop):
    status = loop.ctl("status")
    return status["gain"], status["leak"]


def shows_law(page, loop, gain, leak):
    expect(page.locator("#law .edited")).to_have_count(0)
    expect(page.locator("#gain")).to_have_value(f"{gain:.12g}")
    expect(page.locator("#leak")).to_have_value(f"{leak:.12g}")
    assert law(loop) == (gain, leak)


def slow_double_click(page, name, between):
    """The page has time to change between the two clicks."""
    page.hover(name)
    for clicks in [1, 2]:
        page.mouse.down(click_count=clicks)
        page.mouse.up(click_count=clicks)
        between()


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
    shows(page, "#refusal", "it stays parked")
    page.click("#close")
    shows(page, "#refusal", "the mirror is parked")
    page.click("#open")
    is_in(page, loop, "open")
    page.click("#hold")
    is_in(page, loop, "held")
    page.keyboard.press("Escape")
    shows(page, "#refusal", "it stays held")
    page.click("#reset")
    is_in(page, loop, "open")
    page.click("#close")
    is_in(page, loop, "closed")
    page.fill("#folder", "half typ")
    page.keyboard.press("Escape")
    is_in(page, loop, "open")


def a_decimal_comma_is_a_decimal_point(page, loop):
    enter(page, "#gain", "0,3")
    expect(page.locator("#gain-now")).to_be_visible()
    shows(page, "#gain-now", "now 0.4")
    enter(page, "#leak", " ,95")
    page.keyboard.press("Enter")
    shows_law(page, loop, 0.3, 0.95)
    page.press("#gain", "ArrowUp")
    page.click("#set")
    shows_law(page, loop, 0.31, 0.95)
    loop.ctl("set", "gain=0.35")
    shows_law(page, loop, 0.35, 0.95)


def what_is_no_number_is_never_sent(page, loop):
    sent = posts(page)
    for text in ["0 3", "0;3", "o.3", "0.3x", "0,3,1", "1,000.5", "0x1", "1e999", ""]:
        enter(page, "#gain", text)
        page.keyboard.press("Enter")
        shows(page, "#refusal", f"“{text}” is not a number" if text else "is empty")
        shows_law(page, loop, 0.35, 0.95)
    assert sent == []


def a_refused_value_gives_way_to_the_real_one(page, loop):
    enter(page, "#gain", "0.25")
    enter(page, "#leak", "7")
    page.click("#set")
    shows(page, "#refusal", "control.leak")
    shows_law(page, loop, 0.35, 0.95)
    enter(page, "#gain", "0.25")
    page.keyboard.press("Enter")
    shows_law(page, loop, 0.25, 0.95)


def a_dangerous_gain_waits_for_its_own_button(page, loop):
    sent = posts(page)
    for text, why, withdraw in [
        ("30", "can oscillate", lambda: page.click("#cancel")),
        ("-0,3", "is negative", lambda: page.keyboard.press("Escape")),
    ]:
        enter(page, "#gain", text)
        page.keyboard.press("Enter")
        page.keyboard.press("Enter")
        page.dblclick("#set")
        shows(page, "#danger", why)
        withdraw()
        expect(page.locator("#question")).to_be_hidden()
        shows_law(page, loop, 0.25, 0.95)
    enter(page, "#gain", "30")
    page.keyboard.press("Enter")
    page.keyboard.type("0")
    expect(page.locator("#question")).to_be_hidden()
    assert "set" not in sent

    page.keyboard.press("Enter")
    page.get_by_role("button", name="Apply gain 300 anyway").click()
    shows_law(page, loop, 300, 0.95)
    expect(page.locator("#gain")).to_have_class("bad")
    shows(page, "#refusal", "Warning: control.gain is 300")
    # The limit itself needs no confirmation, and nor does a new leak.
    enter(page, "#leak", "0.9")
    page.keyboard.press("Enter")
    shows_law(page, loop, 300, 0.9)
    limit = loop.ctl("status")["gain_limit"]
    enter(page, "#gain", str(limit))
    page.keyboard.press("Enter")
    shows_law(page, loop, limit, 0.9)
    loop.ctl("set", "gain=0.35")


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
    enter(page, "#amplitude", "0;01")
    mirror.click(position=place)
    shows(page, "#refusal", "“0;01” is not a number")
    enter(page, "#amplitude", "0,01")
    mirror.click(position=place)
    shows(page, "#poked", f"{actuator} poked by 0.010")
    assert abs(command(loop)[actuator] - 0.01) < 1e-8
    page.fill("#amplitude", "1")
    mirror.click(position=place, modifiers=["Shift"])
    shows(page, "#poked", f"{actuator} poked by −1.0")
    shows(page, "#saturated", "1 saturated")
    assert command(loop) == {actuator: -1}
    page.click("#clear")
    expect(page.locator("#poked")).to_be_empty()
    # A drag is no click.
    mirror.drag_to(mirror, source_position=place, target_position={"x": 190, "y": 150})
    shows(page, "#answer", "clear")
    assert command(loop) == {}


def a_poke_is_shown_for_as_long_as_it_acts(page, loop):
    loop.ctl("poke", "100", "0.25")
    shows(page, "#poked", "100 poked by 0.25")
    page.click("#hold")
    is_in(page, loop, "held")
    page.click("#clear")
    shows(page, "#refusal", "held, so it keeps the disturbance")
    expect(page.locator("#answer")).to_be_empty()
    shows(page, "#poked", "100 poked")
    assert command(loop) == {100: 0.25}
    page.click("#park")
    shows(page, "#mirror footer", "actuators · 0 to 0")
    expect(page.locator("#poked")).to_be_empty()
    expect(page.locator("#clear")).not_to_have_class(re.compile("due"))
    page.click("#open")
    is_in(page, loop, "open")


def a_double_click_starts_or_stops_one_recording(page, loop):
    sent, folder = posts(page), Path(FOLDER).resolve()
    page.fill("#folder", FOLDER)
    slow_double_click(page, "#record", lambda: shows(page, "#written", "Recording:"))
    shows(page, "#written", re.compile("Recording: [1-9]"))
    expect(page.locator("#path")).to_have_text(str(folder))
    slow_double_click(page, "#stop", lambda: shows(page, "#written", "Recorded:"))
    assert not loop.ctl("status")["recording"]["running"]
    assert sent == ["record", "record/stop"]
    assert (folder / "manifest.json").exists()


def a_failed_recording_has_a_banner(page, loop):
    folder = Path("home/data").resolve()
    page.fill("#folder", "~/data")
    page.click("#record")
    expect(page.locator("#path")).to_have_text(str(folder))
    assert not Path("~").exists()
    expect(page.locator("#failure")).to_be_hidden()
    # The next segment now has nowhere to go.
    folder.rename("moved")
    folder.touch()
    shows(page, "#failure", "The recording failed")
    shows(page, "#failure", loop.ctl("status")["recording"]["error"])
    expect(page).to_have_title(re.compile("⚠ .*recording failed"))
    page.reload()
    expect(page.locator("#failure")).to_be_visible()
    nothing_is_cut_off(page, SCREENS[:1])
    page.click("#failure button")
    expect(page).not_to_have_title(re.compile("recording failed"))
    expect(page.locator("#failure")).to_be_hidden()
    shows(page, "#written", "Failed:")


def the_work_is_kept_and_the_seeing_is_shown(page, loop):
    loop.ctl("close")
    shows(page, "#estimate", "Estimated: r0")
    with page.expect_response("**/v1/adopt-flat"):
        page.get_by_role("button", name="Adopt flat").click()
    with page.expect_response("**/v1/save") as saving:
        page.get_by_role("button", name="Save").click()
    assert "mirror.flat" in saving.value.json()["saved"]["keys"]
    loop.ctl("set", "flat=0")
    loop.ctl("flatten")


def in_force(loop, name):
    """One of the arrays that the loop is using."""
    line, body = ask(loop, "setup").read().split(b"\n", 1)
    entry = next(entry for entry in json.loads(line)["arrays"] if entry["name"] == name)
    return np.ndarray(entry["shape"], entry["type"], body, entry["offset"]).astype(
        float
    )


def the_windows_move_once_for_each_request(page, loop):
    before = in_force(loop, "sites")
    enter(page, "#dx", "1x")
    page.keyboard.press("Enter")
    shows(page, "#refusal", "the dx “1x” is not a number")
    enter(page, "#dx", "1")
    page.keyboard.press("Enter")
    shows(page, "#answer", "move: frame")
    expect(page.locator("#dx")).to_have_value("0")
    assert (in_force(loop, "sites") - before == [1, 0, 0, 0]).all()
    enter(page, "#dy", "500")
    page.keyboard.press("Enter")
    shows(page, "#refusal", "Cannot move")
    page.keyboard.press("Escape")
    expect(page.locator("#dy")).to_have_value("0")

    page.get_by_role("button", name="Calibrate").click()
    shows(page, "#outcome", "spots: good, revision")
    assert (in_force(loop, "sites") == before).all()


def offsets_add_up_as_those_of_ctl(page, loop):
    loop.ctl("offset", "coma-x=30", "focus=-12.5")
    expected = in_force(loop, "sensor.offset")
    page.click("#clear-offset")
    shows(page, "#answer", "clear the offset")
    assert expected.any() and not in_force(loop, "sensor.offset").any()
    for mode, amount in [("coma-x", "30"), ("focus", "-12,5")]:
        page.select_option("#mode", mode)
        enter(page, "#amount", amount)
        page.keyboard.press("Enter")
        expect(page.locator("#amount")).to_have_value("")
    np.testing.assert_allclose(in_force(loop, "sensor.offset"), expected, atol=1e-6)
    loop.ctl("offset", "--clear")


def a_calibration_gives_its_verdict(page, loop):
    loop.ctl("set", "dark=99")
    page.select_option("#step", "dark")
    shows(page, "#preparation", "close the shutter")
    page.get_by_role("button", name="Calibrate").click()
    shows(page, "#outcome", "dark: good, revision")
    assert in_force(loop, "pixels.dark").std() > 0
    nothing_is_cut_off(page, SCREENS[:1])
    page.click("#hold")
    is_in(page, loop, "held")
    page.select_option("#step", "reference")
    page.get_by_role("button", name="Calibrate").click()
    shows(page, "#refusal", "the loop is held, and this step moves the mirror")
    expect(page.locator("#outcome")).to_be_hidden()
    page.click("#open")
    is_in(page, loop, "open")


def a_trip_gives_its_reason(page, loop):
    page.click("#close")
    is_in(page, loop, "closed")
    loop.ctl("set", "threshold=1e6")
    shows(page, "#notice", "the light was lost")
    is_in(page, loop, "tripped")
    nothing_is_cut_off(page, SCREENS[:1])
    loop.ctl("set", "threshold=20")
    page.click("#reset")
    is_in(page, loop, "open")


def a_stale_page_opens_the_loop_but_never_unparks(page, loop, tunnel):
    escape, click = lambda: page.keyboard.press("Escape"), lambda: page.click("#open")
    for unseen, opener, state in [
        ("close", escape, "open"),
        ("park", escape, "parked"),
        ("park", click, "parked"),
    ]:
        tunnel.flowing.clear()
        shows(page, "#stamp", "Stale")
        expect(page.locator("#state")).to_have_text("stale")
        expect(page.locator("#flatten")).to_be_disabled()
        loop.ctl(unseen)
        with page.expect_response("**/v1/open"):
            opener()
            tunnel.flowing.set()
        is_in(page, loop, state)
        expect(page.locator("#stamp")).to_be_hidden()
    loop.ctl("open")
    is_in(page, loop, "open")


def a_lost_connection_says_what_to_do(page, loop, tunnel):
    enter(page, "#gain", "30")
    page.keyboard.press("Enter")
    expect(page.locator("#question")).to_be_visible()
    tunnel.cut()
    shows(page, "#stamp", "Connection lost")
    shows(page, "#advice", "strehl ctl status")
    shows(page, "#advice", "A killed loop does not park the mirror")
    nothing_is_cut_off(page, SCREENS[:1])
    expect(page.locator("#question")).to_be_hidden()
    expect(page.locator("#close")).to_be_disabled()
    page.click("#open")
    shows(page, "#refusal", "cannot be reached")
    tunnel.is_cut = False
    is_in(page, loop, "open")


def nothing_can_be_sent(page, why):
    sent = posts(page)
    expect(
        page.locator(":is(#switches, #settings, #upkeep) :enabled:not(option)")
    ).to_have_count(0)
    page.keyboard.press("Escape")
    shows(page, "#refusal", why)
    assert sent == []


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


def a_night_needs_no_terminal(page):
    room = ["--set", "sim.frame_px=136", "--set", "sim.lenslet_pitch_px=8"]
    with Loop(STREHL, "run", "--config", RIG, *QUICK, *room) as loop:
        page.goto(loop.link)
        is_in(page, loop, "closed")
        page.click("#more")
        the_windows_move_once_for_each_request(page, loop)
        offsets_add_up_as_those_of_ctl(page, loop)
        a_calibration_gives_its_verdict(page, loop)


def each_sensor_and_each_mirror_can_be_shown(page):
    rig = Path(__file__).parents[1] / "data/field.toml"
    with Loop(STREHL, "run", "--config", rig, "--lockstep") as loop:
        page.goto(loop.link)
        shows(page, "#mirror footer", "69 actuators")
        page.select_option("#which-sensors", "south")
        page.select_option("#which-mirrors", "high")
        page.click("#flatten")
        shows(page, "#mirror footer", "97 actuators · 0 to 0")
        page.locator("#mirror canvas").click()
        shows(page, "#poked", "poked by")
        assert [69 <= actuator < 166 for actuator in command(loop)] == [True]


def main():
    expect.set_options(timeout=60_000)
    subprocess.run([STREHL, "init"], check=True)
    Path("rig.toml").rename(RIG)
    Path("home").mkdir()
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
        a_decimal_comma_is_a_decimal_point(page, loop)
        what_is_no_number_is_never_sent(page, loop)
        a_refused_value_gives_way_to_the_real_one(page, loop)
        a_dangerous_gain_waits_for_its_own_button(page, loop)
        a_click_pokes_the_actuator_under_it(page, loop)
        a_poke_is_shown_for_as_long_as_it_acts(page, loop)
        a_double_click_starts_or_stops_one_recording(page, loop)
        a_failed_recording_has_a_banner(page, loop)
        the_work_is_kept_and_the_seeing_is_shown(page, loop)
        a_trip_gives_its_reason(page, loop)
        other_viewers_come_and_go(loop)
        a_stale_page_opens_the_loop_but_never_unparks(page, loop, tunnel)
        a_lost_connection_says_what_to_do(page, loop, tunnel)

        page.goto(f"http://{tunnel.origin}/#token=00")
        shows(page, "#state", "no access")
        nothing_can_be_sent(page, "token")
        page.goto(tunnel.link)
        is_in(page, loop, "open")
        loop.ctl("stop")
        shows(page, "#stamp", "The loop has ended")
        nothing_can_be_sent(page, "the loop has ended")

        assert {urlsplit(address).netloc for address in addresses} == {tunnel.origin}
        a_silent_camera_leaves_the_state_current(page)
        shutil.rmtree("calibration")
        a_night_needs_no_terminal(page)
        each_sensor_and_each_mirror_can_be_shown(page)
        # The browser itself notes each request that was refused or cut.
        expected = ("Failed to load resource", "WebSocket connection to")
        assert all(error.startswith(expected) for error in errors), errors
        assert not any("404" in error.split() for error in errors), errors


main()
