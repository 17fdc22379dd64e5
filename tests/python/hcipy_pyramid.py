"""Commissions an aberrated pyramid on the HCIPy bench, unaided. Usage: hcipy_pyramid.py STREHL

Its Strehl ratio is compared with that of a NumPy integrator which has the true pupils and
the true matrix, on the same air.
"""

import sys
import tempfile

import numpy as np
from hcipy_bench import MARGIN_PX, Bench, Pyramid, Strehl

FRAMES, SETTLING = 600, 50
GAIN, LEAK, POKE = 0.4, 0.99, 0.002


def true_slopes(bench, image):
    lit = bench.pupil.shaped.reshape(20, 2, 20, 2).mean(axis=(1, 3)) >= 0.5
    corners = [MARGIN_PX + 5, MARGIN_PX + 35]
    a, b, c, d = (image[y : y + 20, x : x + 20][lit] for y in corners for x in corners)
    return np.r_[a - b + c - d, a + b - c - d] / np.mean(a + b + c + d)


def true_ratio(bench, first_frame):
    def lamp(command):
        path_m = bench.influences_m @ command + bench.static_m
        return true_slopes(bench, bench.electrons(path_m, 1e6))

    flat = np.zeros(bench.actuators)
    responses = [
        (lamp(poke) - lamp(-poke)) / (2 * POKE) for poke in POKE * np.eye(flat.size)
    ]
    matrix, reference = np.linalg.pinv(np.transpose(responses), 0.03), lamp(flat)
    bench.light, bench.air, commands = "star", first_frame, [flat, flat]
    for _ in range(FRAMES):
        slopes = true_slopes(bench, bench.expose(commands[-2]) - bench.dark) - reference
        commands.append(LEAK * commands[-1] - GAIN * matrix @ slopes)
    return bench.ratio_since(SETTLING)


def main():
    bench = Bench(Pyramid)
    with tempfile.TemporaryDirectory() as folder, Strehl(sys.argv[1], folder) as strehl:
        bench.write_rig(folder)
        bench.commission(strehl)
        bench.wait(5)
        strehl.start_loop("run --config rig.toml --closed")
        bench.wait(SETTLING)
        first_frame = bench.air - SETTLING
        own = bench.strehl_ratio(FRAMES - SETTLING)
        strehl.stop_loop()
    bench.light = "off"
    true = true_ratio(Bench(Pyramid), first_frame)
    print(f"Strehl ratio {own:.3f}, and {true:.3f} with the true matrix")
    return not (true > 0.7 and own > 0.97 * true)


if __name__ == "__main__":
    sys.exit(main())
