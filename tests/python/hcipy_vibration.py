"""`calibrate tune --predict` removes a vibration on HCIPy's bench. Usage: hcipy_vibration.py STREHL"""

import sys
import tempfile

from hcipy_bench import Bench, Strehl

FRAMES = 600

with tempfile.TemporaryDirectory() as folder, Strehl(sys.argv[1], folder) as strehl:
    bench = Bench()
    bench.write_rig(folder)
    bench.commission(strehl)
    # A frame of the lamp must not be the one that the loop takes the usual flux from.
    bench.wait(5)
    strehl.start_loop("run --config rig.toml --closed")
    bench.wait(100)
    calm = bench.strehl_ratio(FRAMES)
    bench.vibration = (200e-9, 0.06)
    shaken = bench.strehl_ratio(FRAMES)
    result = strehl("calibrate tune --predict --frames 4096")
    predicted = bench.strehl_ratio(FRAMES)
    print(
        f"Strehl ratio: {calm:.3f} calm, {shaken:.3f} shaken, {predicted:.3f} predicted"
    )

    lines = [line for mode in result["predictors"] for line in mode["lines"]]
    strongest = max(lines, key=lambda line: line["rms"])
    period_s = result["delay_us"] / result["delay_frames"] / 1e6
    assert abs(strongest["frequency_hz"] * period_s - 0.06) < 0.001, strongest
    assert shaken < 0.75 * calm and predicted - shaken > 0.9 * (calm - shaken)
    assert strehl("ctl status")["state"] == "closed"
    strehl.stop_loop()
