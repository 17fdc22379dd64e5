"""Runs the commands of docs/night.md on the HCIPy bench. Usage: night.py STREHL"""

import math
import re
import sys
import tempfile
from pathlib import Path

from hcipy_bench import Bench, Strehl

FRAMES = 1000


def commands_by_heading():
    page = (Path(__file__).parents[2] / "docs/night.md").read_text()
    sections = (section.split("\n", 1) for section in page.split("\n## ")[1:])
    return {
        heading: re.findall(r"^strehl (.*)", text, re.MULTILINE)
        for heading, text in sections
    }


def night(bench, strehl, page):
    dark, calibrate = page.pop("The afternoon")
    bench.light = "off"
    strehl(dark)
    bench.light = "lamp"
    strehl(calibrate)

    run, close, gain, status = page.pop("On the star")
    bench.light = "star"
    strehl.start_loop(run)
    strehl(close)
    strehl(gain)
    start, first_air = len(bench.stars) + 100, bench.air
    bench.wait(100)
    first = bench.strehl_ratio(FRAMES)
    strehl.await_status(lambda now: now["estimate"] and not now["estimate"]["doubt"])
    estimate = strehl(status)["estimate"]
    since = bench.ratio_since(start)
    assert first > 0.7 and abs(estimate["strehl_estimate"] - since) < 0.05, (
        since,
        estimate,
    )

    offset, clear = page.pop("The science camera's aberrations")
    strehl(offset)
    bench.wait(20)
    with_offset = bench.strehl_ratio(300)
    last_air = bench.air
    strehl(clear)
    bench.wait(10)
    # The same air passes again, however long that command took.
    bench.wind = -1
    bench.wait(bench.air - last_air)
    offset_ratio = with_offset / bench.strehl_ratio(300)
    bench.wind = 1
    # By Maréchal, 100 nm at 1650 nm leave 0.865.
    assert abs(offset_ratio - 0.865) < 0.04, offset_ratio

    adopt, save = page.pop("Keep the work")
    strehl(adopt)
    assert strehl(save)["saved"]["keys"], "nothing was saved"

    [status] = page.pop("A cloud")
    bench.photons /= 1000
    strehl.await_status(lambda status: status["resuming"] == "waiting")
    bench.photons *= 1000
    strehl.await_status(lambda status: status["resumptions"] and not status["resuming"])
    after_cloud = strehl(status)
    assert (after_cloud["state"], after_cloud["gain"]) == ("closed", 0.5), after_cloud

    spots, close = page.pop("The image drifts")
    strehl("ctl open")
    bench.image_shift_px = (2, -1)
    moved = strehl(spots)
    assert moved["stale"] == [] and "sway" in moved["notes"][-1], moved
    # This air is slow, so five seconds leave a good part of its tilt.
    assert math.dist(moved["moved_px"], (2, -1)) < 1, moved
    strehl(close)

    dark, close = page.pop("A new dark")
    strehl("ctl open")
    bench.light = "off"
    bench.dark += 12
    assert "frame" in strehl(dark)
    bench.light = "star"
    bench.wait(5)
    strehl(close)

    leak, stop, run, restore, _ = page.pop("A restart")
    strehl(leak)
    assert stop == "ctl stop"
    assert "control.leak were not saved" in strehl.stop_loop()
    # The night ends on the air that it began with.
    bench.air = first_air
    strehl.start_loop(run)
    strehl(restore)
    bench.wait(100)
    last, status = bench.strehl_ratio(FRAMES), strehl("ctl status")
    assert "using the live values that were saved" in strehl.stop_loop()
    assert (status["state"], status["gain"], status["leak"]) == (
        "closed",
        0.5,
        0.998,
    ), status
    print(
        f"Strehl ratio {first:.3f} at first and {last:.3f} at last; moved {moved['moved_px']}"
    )
    assert last > first - 0.03

    check, analyze = page.pop("The next morning")
    [group] = strehl(analyze)["groups"]
    # Only three diameters of air have passed. hcipy_estimates.py measures the accuracy.
    assert abs(group["r0_m"] / bench.r0_m - 1) < 0.25, group
    bench.light = "lamp"
    bench.place_mirror(0.45, -0.1)
    # The windows were set on the star, whose own tilt is still in them.
    strehl("calibrate spots --config rig.toml")
    found = strehl(check, status=1)
    assert "the mirror has moved" in found["reasons"][-1], found
    x, y = found["mirror_shift_pitches"]
    assert max(abs(x - 0.3), abs(y)) < 0.05, found
    assert not page, f"these sections are not run: {list(page)}"


def main():
    bench = Bench()
    with tempfile.TemporaryDirectory() as folder, Strehl(sys.argv[1], folder) as strehl:
        bench.write_rig(folder, "resume_tries = 3\n")
        night(bench, strehl, commands_by_heading())


if __name__ == "__main__":
    main()
