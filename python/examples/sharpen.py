"""Sharpen the star of a running loop by moving its offsets.

The science camera sees an aberration that the sensor does not. For each of a few modes,
this tries three offsets, and moves to the top of the parabola through their scores.
On a bench, leave out `main`, and take `sharpness` from your science camera.
`loop.save()` then keeps the result for the next run.
"""

import subprocess
import sys

import numpy as np
import strehl

RUN = """-m strehl run --preset lab --lockstep --duration 10m --set sim.spots=gaussian
    --set sim.r0_m=0.4 --set sim.science_aberration_nm=200"""
MODES = ["focus", "astigmatism-0", "astigmatism-45"]
TRIAL_NM = 60


def sharpness(loop: strehl.Loop) -> float:
    """The simulated star's Strehl ratio. It is a running mean of about 40 frames."""
    loop.capture(160)
    return float(loop.status()["strehl"]["latest"])


def sharpen(loop: strehl.Loop) -> None:
    found_nm: dict[str, float] = {}
    trials_nm = [-TRIAL_NM, 0, TRIAL_NM]
    for mode in MODES:
        scores = []
        for amount_nm in trials_nm:
            loop.offset_modes(found_nm | {mode: amount_nm})
            scores.append(sharpness(loop))
        # The logarithm of a Strehl ratio is nearly quadratic in the aberration.
        curvature, slope, _ = np.polyfit(trials_nm, np.log(scores), 2)
        top_nm = -slope / (2 * curvature) if curvature < 0 else 0
        found_nm[mode] = float(np.clip(top_nm, -4 * TRIAL_NM, 4 * TRIAL_NM))
        loop.offset_modes(found_nm)
        print(f"{mode}: {found_nm[mode]:+.0f} nm")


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
