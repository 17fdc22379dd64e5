"""Close a loop inside HCIPy, with the controller that `strehl run` uses.

HCIPy computes the air, the mirror and a Shack-Hartmann sensor. strehl does all from the
raw pixels to the limited command. It needs `pip install hcipy`.
"""

import sys

import hcipy
import numpy as np
import strehl
from numpy.typing import NDArray

DIAMETER_M = 2.5
SENSOR_WAVELENGTH_M, SCIENCE_WAVELENGTH_M = 0.7e-6, 1.65e-6
STROKE_M = 2e-6  # of the mirror's surface, for a command of 1
LENSLETS, WINDOW_PX, SAMPLES_PER_PX = 10, 6, 2
PHOTONS_PER_FRAME = 2e5
PERIOD_S = 1e-3
POKE = 0.02

# The bench.
side_px = LENSLETS * WINDOW_PX
grid = hcipy.make_pupil_grid(side_px * SAMPLES_PER_PX, DIAMETER_M)
pupil = hcipy.make_obstructed_circular_aperture(DIAMETER_M, 0.15)(grid)
pitch_m = DIAMETER_M / LENSLETS
mirror = hcipy.DeformableMirror(
    hcipy.make_gaussian_influence_functions(grid, LENSLETS + 1, pitch_m, 0.3)
)
focal_length_m = 2 * pitch_m**2 / (WINDOW_PX * SENSOR_WAVELENGTH_M)  # spots of 2 px
lenslets = hcipy.MicroLensArray(
    grid, hcipy.make_pupil_grid(LENSLETS, DIAMETER_M), focal_length_m
)
sensor = hcipy.ShackHartmannWavefrontSensorOptics(grid, lenslets)
strength = hcipy.Cn_squared_from_fried_parameter(0.15, 500e-9)
air = hcipy.FiniteAtmosphericLayer(grid, strength, 20, [8, 3], seed=1)
star = hcipy.Wavefront(pupil, SENSOR_WAVELENGTH_M)
star.total_power = PHOTONS_PER_FRAME


def expose(light: hcipy.Wavefront, command: NDArray[np.float32]) -> NDArray[np.float64]:
    mirror.actuators = STROKE_M * command.astype(float)
    power = sensor(mirror(light)).power
    return np.asarray(
        hcipy.subsample_field(power, SAMPLES_PER_PX, statistic="sum").shaped
    )


def strehl_ratio(light: hcipy.Wavefront) -> float:
    return float(abs(light.electric_field.sum() / pupil.sum()) ** 2)


# The controller, with a window for each lenslet that is half lit, and no matrix yet.
lit = hcipy.subsample_field(pupil, WINDOW_PX * SAMPLES_PER_PX).shaped > 0.5
windows = [
    (x * WINDOW_PX, y * WINDOW_PX, WINDOW_PX, WINDOW_PX) for y, x in np.argwhere(lit)
]
controller = strehl.Controller(
    frame_shape=(side_px, side_px),
    subapertures=windows,
    matrix=np.zeros((mirror.num_actuators, 2 * len(windows))),
    threshold=5,
    min=-1,
    max=1,
)


def measure(command: NDArray[np.float32]) -> NDArray[np.float32]:
    controller.step(expose(star, command))
    return controller.slopes


# Calibration, with the controller's own slopes.
flat = controller.command
controller.set(reference=measure(flat))
pokes = POKE * np.eye(flat.size, dtype=np.float32)
responses = [(measure(poke) - measure(-poke)) / (2 * POKE) for poke in pokes]
controller.set(matrix=np.linalg.pinv(np.transpose(responses), 0.03), gain=0.5)

# The loop.
random = np.random.default_rng(1)
science = hcipy.Wavefront(pupil, SCIENCE_WAVELENGTH_M)
command, ratios = flat, []
for frame in range(60):
    air.t = frame * PERIOD_S
    pixels = random.poisson(expose(air(star), command))
    ratios.append([strehl_ratio(air(science)), strehl_ratio(mirror(air(science)))])
    command = controller.step(pixels)

before, after = np.mean(ratios[20:], axis=0)
print(f"Strehl ratio: {before:.2f} open, {after:.2f} closed")
if after < 0.7:
    sys.exit("the loop did not close")
