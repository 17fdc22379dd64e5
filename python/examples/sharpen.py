"""Sharpen the star of a running loop by moving its offsets.

The science camera sees an aberration that the sensor does not. For each of a few modes,
this tries three offsets, and moves to the top of the parabola through their scores.
On a bench, leave out `main`, and take `sharpness` from your science camera.
"""

import subprocess
import sys
from tempfile import TemporaryDirectory

import numpy as np
import strehl
from numpy.typing import NDArray

RUN = """-m strehl run --preset lab --lockstep --duration 10m --set sim.spots=gaussian
    --set sim.r0_m=0.4 --set sim.science_aberration_nm=200"""
TRIAL_PX = 0.15


def sharpness(loop: strehl.Loop) -> float:
    """The simulated star's Strehl ratio. It is a running mean of about 40 frames."""
    loop.capture(160)
    return float(loop.status()["strehl"]["latest"])


def modes(loop: strehl.Loop) -> dict[str, NDArray[np.float64]]:
    """The slopes of each mode, about a pixel at the rim. A recording tells the windows."""
    with TemporaryDirectory() as folder:
        loop.record(folder, pixels=False)
        loop.capture(1)
        loop.stop_recording()
        windows = strehl.open_recording(folder).get("subapertures")
    corners = windows[:, :2] - windows[:, :2].mean(axis=0)
    x, y = corners.T / abs(corners).max()
    return {
        "focus": np.r_[x, y],
        "astigmatism at 0°": np.r_[x, -y],
        "astigmatism at 45°": np.r_[y, x],
    }


def sharpen(loop: strehl.Loop) -> None:
    shapes = modes(loop)
    offset = np.zeros_like(shapes["focus"])
    trials = [-TRIAL_PX, 0, TRIAL_PX]
    for name, shape in shapes.items():
        scores = []
        for amplitude in trials:
            loop.set(offset=offset + amplitude * shape)
            scores.append(sharpness(loop))
        # The logarithm of a Strehl ratio is nearly quadratic in the aberration.
        curvature, slope, _ = np.polyfit(trials, np.log(scores), 2)
        top = -slope / (2 * curvature) if curvature < 0 else 0
        best = np.clip(top, -4 * TRIAL_PX, 4 * TRIAL_PX)
        offset += best * shape
        loop.set(offset=offset)
        print(f"{name}: {best:+.3f} px")


def main() -> None:
    with subprocess.Popen(
        [sys.executable, *RUN.split()], stdout=subprocess.DEVNULL
    ) as run:
        try:
            loop = strehl.connect(run.pid, wait_s=120)
            before = sharpness(loop)
            sharpen(loop)
            after = sharpness(loop)
        finally:
            run.terminate()
    print(f"Strehl ratio: {before:.2f} before, {after:.2f} after")
    if after < 0.9:
        sys.exit("the star is not sharp")


if __name__ == "__main__":
    main()
