"""A bench that shares nothing with strehl's simulator: HCIPy's optics, behind UDP.

The mirror is shifted and turned against the sensor, and the beam has a static aberration.
A test changes the bench's attributes while it runs, and operates strehl by its command.
"""

import json
import os
import select
import socket
import struct
import subprocess
import threading
import time
from pathlib import Path

# strehl's loop spins on one core, and the bench has only the other.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import hcipy
import numpy as np

hcipy.Configuration().fourier.fft.method = ["scipy"]

DIAMETER_M, OBSCURATION, ACROSS = 2.5, 0.15, 11
PITCH_M = DIAMETER_M / (ACROSS - 1)
METRES_PER_UNIT, COUPLING = 4e-6, 0.3
SENSOR_M, SCIENCE_M = 0.7e-6, 1.65e-6
# Each layer's share of the turbulence, and how far it moves in a frame.
LAYERS = [(0.7, (0.006, 0.002)), (0.3, (-0.003, 0.010))]
DARK_COUNTS, READ_NOISE_COUNTS = 100, 1.0
MARGIN_PX = 6


class ShackHartmann:
    """Ten lenslets across, each with 6 pixels."""

    rate_hz, side_px, samples = 200, 60, 120

    def __init__(self, grid):
        focal_length_m = 2 * PITCH_M**2 / (6 * SENSOR_M)
        centres = hcipy.make_pupil_grid(10, DIAMETER_M)
        lenslets = hcipy.MicroLensArray(grid, centres, focal_length_m)
        self.optics = hcipy.ShackHartmannWavefrontSensorOptics(grid, lenslets)

    def image(self, light):
        return self.optics(light).power.reshape(60, 2, 60, 2).sum(axis=(1, 3))


class Pyramid:
    """Pupils of 20 pixels, with a modulation of 2 lambda/D."""

    rate_hz, side_px, samples = 70, 60, 40

    def __init__(self, grid):
        camera = hcipy.make_pupil_grid(120, 3 * DIAMETER_M)
        pyramid = hcipy.PyramidWavefrontSensorOptics(
            grid, camera, 1.5 * DIAMETER_M, DIAMETER_M, SENSOR_M, q=3
        )
        self.optics = hcipy.ModulatedPyramidWavefrontSensorOptics(
            pyramid, 2 * SENSOR_M / DIAMETER_M, 8
        )

    def image(self, light):
        power = np.mean([each.power for each in self.optics.forward(light)], axis=0)
        return power.reshape(60, 2, 60, 2).sum(axis=(1, 3))


class Bench:
    def __init__(self, sensor=ShackHartmann, seed=1, aberration_nm=60):
        self.light = "lamp"
        """One of off, lamp and star."""
        self.photons = 1e5
        """The star's, in the whole of one frame. The lamp has 1e6."""
        self.r0_m = 0.12
        self.image_shift_px = (0, 0)
        self.vibration = (0, 0)
        """A vibration of the star in tip: its rms in metres, and its cycles per frame."""
        self.frames = 0
        self.air, self.wind = 0, 1
        """How far the air has moved, and how far it moves in a frame: -1 turns it back."""
        self.stars = []
        """For each frame of the star: its true Strehl ratio without tilt, and its tilt."""

        self.random = np.random.default_rng(seed)
        self.grid = hcipy.make_pupil_grid(sensor.samples, DIAMETER_M)
        aperture = hcipy.make_obstructed_circular_aperture(DIAMETER_M, OBSCURATION)
        self.pupil = hcipy.evaluate_supersampled(aperture, self.grid, 4)
        self.sensor = sensor(self.grid)
        self.side_px = sensor.side_px + 2 * MARGIN_PX
        self.dark = DARK_COUNTS + self.random.normal(0, 3, (self.side_px,) * 2)

        radii = hcipy.make_actuator_positions(ACROSS, PITCH_M).as_("polar").r
        self.map = radii < DIAMETER_M / 2 + 0.6 * PITCH_M
        self.actuators = int(self.map.sum())
        self.place_mirror(0.15, -0.1)
        self.zernikes = hcipy.make_zernike_basis(10, DIAMETER_M, self.grid, 2)
        amounts = np.r_[0, 0, self.random.normal(size=8)]
        static = self.zernikes.linear_combination(amounts / np.linalg.norm(amounts))
        self.static_m = 1e-9 * aberration_nm * np.asarray(static)
        lit = np.asarray(self.pupil)
        self.tilts = np.array([self.grid.x, self.grid.y])
        self.tilts /= np.sqrt(self.tilts**2 @ lit / lit.sum())[:, None]
        self.to_tilts = self.tilts * lit / lit.sum()

        wide = hcipy.make_pupil_grid(768, 768 * self.grid.delta[0])
        spectrum = hcipy.power_spectral_density_von_karman(1, 20)
        noise = hcipy.SpectralNoiseFactoryFFT(spectrum, wide, 1)
        self.screens = [
            np.asarray(noise.make_random(self.random)().shaped) for _ in LAYERS
        ]

    def place_mirror(self, x_pitches, y_pitches):
        """Shifts the mirror against the sensor. It is always turned by a degree."""
        influences = hcipy.make_gaussian_influence_functions(
            self.grid.shifted([-x_pitches * PITCH_M, -y_pitches * PITCH_M]),
            ACROSS,
            PITCH_M,
            COUPLING,
            z_tilt=np.radians(1),
        )
        self.influences_m = (
            METRES_PER_UNIT * influences.transformation_matrix.tocsc()[:, self.map]
        )

    @property
    def tau0_frames(self):
        wind = sum(share * np.hypot(*step) ** (5 / 3) for share, step in LAYERS)
        return 0.314 * self.r0_m / wind**0.6

    def air_m(self, frame):
        """The turbulence's optical path, from screens that repeat."""
        phase, count = 0, self.sensor.samples
        for screen, (share, step_m) in zip(self.screens, LAYERS, strict=True):
            (x, dx), (y, dy) = (
                divmod(frame * m / self.grid.delta[0], 1) for m in step_m
            )
            rows = screen.take(range(int(y), int(y) + count + 1), 0, mode="wrap")
            part = rows.take(range(int(x), int(x) + count + 1), 1, mode="wrap")
            part = (1 - dy) * part[:-1] + dy * part[1:]
            phase += share**0.5 * ((1 - dx) * part[:, :-1] + dx * part[:, 1:])
        return phase.ravel() * self.r0_m ** (-5 / 6) * 0.5e-6 / (2 * np.pi)

    def electrons(self, path_m, photons):
        """A frame without noise and without dark."""
        light = hcipy.Wavefront(
            self.pupil * np.exp(2j * np.pi * path_m / SENSOR_M), SENSOR_M
        )
        light.total_power = photons
        image = np.pad(np.asarray(self.sensor.image(light)), MARGIN_PX)
        return np.roll(image, self.image_shift_px[::-1], axis=(0, 1))

    def tilt_m(self):
        """What a subclass adds to the optical path, once in each frame."""
        return 0

    def expose(self, command):
        path_m, image = self.influences_m @ command + self.static_m, 0 * self.dark
        path_m += self.tilt_m()
        if self.light == "star":
            rms_m, cycles = self.vibration
            tip_m = 2**0.5 * rms_m * np.sin(2 * np.pi * cycles * self.frames)
            path_m += self.air_m(self.air) + tip_m * self.tilts[0]
            # The science camera sees what the sensor was referenced to as perfect.
            phase = 2 * np.pi * np.asarray(path_m - self.static_m) / SCIENCE_M
            tilt = self.to_tilts @ phase
            field = self.pupil * np.exp(1j * (phase - tilt @ self.tilts))
            self.stars.append((abs(field.sum() / self.pupil.sum()) ** 2, *tilt))
        if self.light != "off":
            image = self.electrons(
                path_m, self.photons if self.light == "star" else 1e6
            )
        self.frames += 1
        self.air += self.wind
        noise = self.random.normal(0, READ_NOISE_COUNTS, image.shape)
        return np.rint(self.random.poisson(image) + self.dark + noise).astype("<u2")

    def serve(self, folder):
        """Starts to send frames and to take commands. Returns the rig's two addresses."""
        self.command = np.zeros(self.actuators)
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        with socket.socket(type=socket.SOCK_DGRAM) as free:
            free.bind(("127.0.0.1", 0))
            self.camera = free.getsockname()
        np.savetxt(Path(folder, "map.txt"), self.map.reshape(ACROSS, ACROSS), "%d")
        threading.Thread(target=self.run, daemon=True).start()
        return [
            f"{host}:{port}" for host, port in (self.camera, self.socket.getsockname())
        ]

    def take_commands(self, patience_s):
        """Keeps the newest command. Returns whether there was any."""
        has_come = False
        while select.select([self.socket], [], [], 0 if has_come else patience_s)[0]:
            self.command = np.frombuffer(self.socket.recv(2048), "<f4", offset=24)
            has_come = True
        return has_come

    def run(self):
        """A frame waits for the last one's command, so a busy machine changes no delay."""
        is_answered, shape, side = False, self.command, self.side_px
        while True:
            due = time.monotonic() + 1 / self.sensor.rate_hz
            frame = self.expose(shape)
            is_answered = self.take_commands(0.2 if is_answered else 0)
            shape = self.command
            time.sleep(max(due - time.monotonic(), 0))
            header = struct.pack(
                "<4s4B2H3I", b"STRL", 1, 1, 2, 0, side, side, self.frames, 0, side
            )
            self.socket.sendto(header + frame.tobytes(), self.camera)

    def wait(self, frames):
        end = self.frames + frames
        while self.frames < end:
            time.sleep(0.01)

    def ratio_since(self, first):
        """The true Strehl ratio of a long exposure, at the star's mean place."""
        ratios, *tilts = np.array(self.stars[first:]).T
        jitter = sum((tilt - tilt.mean()) ** 2 for tilt in tilts)
        return float(np.mean(ratios * np.exp(-jitter)))

    def strehl_ratio(self, frames):
        """That of the next frames of the star."""
        self.wait(frames)
        return self.ratio_since(-frames)

    def commission(self, strehl):
        """Takes the dark, calibrates under the lamp, and turns to the star."""
        self.light = "off"
        strehl("calibrate dark --config rig.toml")
        self.light = "lamp"
        strehl("calibrate all --config rig.toml")
        self.light = "star"

    def write_rig(self, folder, more=""):
        """Serves the bench, and writes a rig that has only its devices, limits and scales."""
        listen, address = self.serve(folder)
        Path(folder, "rig.toml").write_text(f"""
[loop]
rate_hz = {self.sensor.rate_hz}
deadline_us = 1e6
engine = "cpu"
realtime = false

[camera]
driver = "udp"
listen = "{listen}"
width = {self.side_px}
height = {self.side_px}

[mirror]
driver = "udp"
address = "{address}"
actuators = {self.actuators}
map = "map.txt"
min = -0.9
max = 0.9
slew = 0.1
metres_per_unit = {METRES_PER_UNIT}
coupling = {COUPLING}

[optics]
diameter_m = {DIAMETER_M}

[trip]
silence_frames = 5000
{more}""")


class Strehl:
    """Runs the command in a folder, with a runtime folder of its own."""

    def __init__(self, program, folder):
        self.program = os.path.abspath(program)
        runtime = {"STREHL_RUNTIME_DIR": f"{folder}/runtime"}
        self.options = {"cwd": folder, "env": os.environ | runtime, "text": True}
        self.loop = None

    def start(self, words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [self.program, *words.split(), "--json"]
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, **pipes, **self.options
        )

    def __call__(self, words, status=0):
        """The result of a command, which must end with this status."""
        process = self.start(words)
        result, errors = process.communicate()
        assert process.returncode == status, f"{words}: {result[:3000]} {errors}"
        return json.loads(result)

    def start_loop(self, words):
        self.loop = self.start(words)
        self.await_status(lambda status: status["frames"] > 0)

    def stop_loop(self):
        """Returns what the loop has logged."""
        self("ctl stop")
        return self.loop.communicate()[1]

    def await_status(self, is_wanted):
        limit = time.monotonic() + 120
        while True:
            result = self.start("ctl status").communicate()[0]
            if (
                result
                and "state" in (status := json.loads(result))
                and is_wanted(status)
            ):
                return status
            assert self.loop.poll() is None, self.loop.communicate()
            assert time.monotonic() < limit, result
            time.sleep(0.1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.loop and self.loop.poll() is None:
            self.loop.terminate()
            self.loop.communicate()
