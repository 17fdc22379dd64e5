"""Calibrates seeded benches that have a real bench's flaws, and checks every verdict against the truth.

    python3 tests/python/calibrations.py --strehl target/release/strehl --seeds 0 100

`calibrate all` must either say bad, or give within 5% of the Strehl ratio that the same bench has with the true
calibration. That is made from the bench's drawings and a steady lamp without noise. Every other seed is a pyramid.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FRAMES = 5000
LEAST_SHARE = 0.95
RIG = """
camera.driver = "sim"
loop.engine = "cpu"
mirror = { driver = "sim", min = -1.0, max = 1.0, slew = 0.1 }
[sim]
"""
COMMON = {"diameter_m": 2.0, "actuators_across": 9, "actuators": 68}
# These keys spoil only the calibration, so the true one goes without them.
OF_THE_LAMP = ("lamp_noise", "lamp_counts", "lamp_flicker", "lamp_drift_px")


def optics(seed, chance):
    if seed % 2:
        return {
            "sensor": "pyramid",
            "frame_px": 44,
            "windows_across": 16,
            "windows": 196,
            "modulation_lambda_over_d": chance.choice([2.0, 3.0]),
            "sensor_aberration_nm": chance.uniform(0, 100),
        }
    return {
        "frame_px": 84,
        "windows_across": 8,
        "windows": 52,
        "lenslet_pitch_px": chance.uniform(7.5, 8.8),
        "lenslet_rotation_deg": chance.uniform(-5, 5),
        "sensor_aberration_nm": chance.uniform(0, 200),
    }


def flaws(chance):
    """One to three flaws, each of a size from harmless to ruinous."""

    def size(least, most):
        return least * (most / least) ** chance.random()

    kinds = [
        {"lamp_counts": size(1e5, 3e6)},
        {"lamp_counts": size(100, 2000)},
        {"vignetting": chance.uniform(0.3, 1)},
        {"lamp_drift_px": [chance.choice([-1, 1]) * size(0.01, 0.5) for _ in "xy"]},
        {"creep": size(0.03, 0.4), "creep_frames": size(10, 1000)},
        {"hysteresis": size(0.03, 0.4)},
        {"lamp_flicker": size(0.02, 0.5)},
        {"stray_light_counts": size(10, 1000)},
    ]
    chosen = chance.sample(kinds, chance.randint(1, 3))
    return {key: value for kind in chosen for key, value in kind.items()}


def strehl(program, folder, name, keys, words):
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    rig = Path(folder, name, "rig.toml")
    rig.parent.mkdir(exist_ok=True)
    rig.write_text(RIG + lines)
    command = [program, *words.split(), "--config", rig, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, json.loads(done.stdout or "{}"), done.stderr


def closed_strehl(program, folder, name, keys, more=""):
    words = f"run --lockstep --frames {FRAMES} {more}"
    status, result, _ = strehl(program, folder, name, keys, words)
    return result["strehl"]["closed"] if status == 0 else 0.0


def trial(program, seed):
    """Returns the kind of outcome, and a line about it."""
    chance = random.Random(seed)
    design, flawed = optics(seed, chance), flaws(chance)
    keys = COMMON | design | flawed | {"seed": seed, "lamp_noise": True}
    about = json.dumps(flawed, default=float)
    about = json.dumps(
        json.loads(about, parse_float=lambda x: float(f"{float(x):.2g}"))
    )
    with tempfile.TemporaryDirectory() as folder:
        status, result, errors = strehl(program, folder, "own", keys, "calibrate all")
        if status not in (0, 1, 2):
            return "WRONG", f"{about}: status {status}: {errors[-300:]}"
        if status != 0:
            reasons = result.get("reasons") or errors.splitlines()[-2:]
            return "refused", f"{about}: {' '.join(reasons)}"
        own = closed_strehl(program, folder, "own", keys)
        steady = {key: keys[key] for key in keys if key not in OF_THE_LAMP}
        true = closed_strehl(
            program, folder, "true", steady, "--set pixels.threshold=20"
        )
    kind = "good" if own >= LEAST_SHARE * true > 0 else "WRONG"
    return kind, f"{about}: {own:.3f} for {true:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--strehl", default="strehl")
    parser.add_argument(
        "--seeds", type=int, nargs=2, default=[0, 8], metavar=("FIRST", "END")
    )
    options = parser.parse_args()
    seeds, kinds = range(*options.seeds), []
    with ThreadPoolExecutor(2) as pool:
        outcomes = pool.map(lambda seed: trial(options.strehl, seed), seeds)
        for seed, (kind, line) in zip(seeds, outcomes, strict=True):
            print(seed, kind, line, flush=True)
            kinds.append(kind)
    print({kind: kinds.count(kind) for kind in ("good", "refused", "WRONG")})
    # A calibration that refuses every bench of one sensor is no better than one that refuses nothing.
    of_sensors = kinds[::2], kinds[1::2]
    is_shy = any(4 * own.count("good") < len(own) for own in of_sensors)
    return "WRONG" in kinds or is_shy


if __name__ == "__main__":
    sys.exit(main())
