"""Holds the estimates of `analyze` to the truth of the HCIPy bench.

Usage: hcipy_estimates.py STREHL [R0_M:PHOTONS ...]
"""

import sys
import tempfile

from hcipy_bench import Bench, Strehl

FRAMES = 2500


def trial(bench, strehl, name):
    """Returns whether the estimates are within their bounds."""
    bench.wait(5)
    strehl.start_loop("run --config rig.toml --closed")
    bench.wait(50)
    strehl(f"ctl record {name} --no-pixels")
    true = bench.strehl_ratio(FRAMES)
    strehl.stop_loop()
    [group] = strehl(f"analyze {name} --out {name}-results")["groups"]
    r0 = group["r0_m"] / bench.r0_m
    tau0 = group["tau0_ms"] / 1e3 * group["rig"]["rate_hz"] / bench.tau0_frames
    estimate = group["strehl_estimate"]
    print(
        f"{name}: r0 {r0:.3f} and tau0 {tau0:.2f} of the truth, Strehl {estimate:.3f} for {true:.3f}"
    )
    return abs(r0 - 1) < 0.1 and abs(tau0 - 1) < 0.3 and abs(estimate - true) < 0.05


def main():
    bench, are_good = Bench(), []
    with tempfile.TemporaryDirectory() as folder, Strehl(sys.argv[1], folder) as strehl:
        bench.write_rig(folder)
        bench.commission(strehl)
        for case in sys.argv[2:]:
            bench.r0_m, bench.photons = map(float, case.split(":"))
            are_good.append(trial(bench, strehl, case))
    return not all(are_good)


if __name__ == "__main__":
    sys.exit(main())
