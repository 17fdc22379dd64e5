"""A tip-tilt stage takes a pointing error off the mirror of HCIPy's bench. Usage: hcipy_stage.py STREHL"""

import select
import socket
import sys
import tempfile
from pathlib import Path

from hcipy_bench import Bench, Strehl, np

FRAMES, RAMP_FRAMES = 400, 300
# The rms tilt of the pointing error, and that of one unit of the stage.
POINTING_M, STAGE_M = 7e-6, 12e-6


class BenchWithStage(Bench):
    """The stage has a port of its own, is turned by 30 degrees, and rises in about three frames."""

    def __init__(self):
        super().__init__()
        self.stage_socket = socket.socket(type=socket.SOCK_DGRAM)
        self.stage_socket.bind(("127.0.0.1", 0))
        self.stage_command, self.stage = np.zeros(2), np.zeros(2)
        self.pointing_m, self.wanted_m = 0, 0
        cos, sin = np.cos(np.radians(30)), np.sin(np.radians(30))
        self.stage_m = STAGE_M * np.array([[cos, sin], [-sin, cos]]) @ self.tilts

    def tilt_m(self):
        while select.select([self.stage_socket], [], [], 0)[0]:
            packet = self.stage_socket.recv(2048)
            self.stage_command = np.frombuffer(packet, "<f4", offset=24)
        self.stage += 0.5 * (self.stage_command - self.stage)
        step_m = POINTING_M / RAMP_FRAMES
        self.pointing_m += np.clip(self.wanted_m - self.pointing_m, -step_m, step_m)
        return self.stage @ self.stage_m + self.pointing_m * self.tilts[0]

    def true_ratio(self):
        """The Strehl ratio on the axis, with the same stretch of air each time."""
        self.air = 0
        self.wait(60 + FRAMES)
        ratios, tip, tilt = np.array(self.stars[-FRAMES:]).T
        return float(np.mean(ratios * np.exp(-(tip**2) - tilt**2)))


with tempfile.TemporaryDirectory() as folder, Strehl(sys.argv[1], folder) as strehl:
    bench = BenchWithStage()
    host, port = bench.stage_socket.getsockname()
    stage = f"""
        [mirrors.tilt]
        driver = "udp"
        address = "{host}:{port}"
        actuators = 2
        min = -1
        max = 1
        slew = 0.05
        [[offload]]
        from = "deformable"
        to = "tilt"
        hz = 3"""
    bench.write_rig(folder, stage)
    rig = Path(folder, "rig.toml")
    rig.write_text(rig.read_text().replace("[mirror]", "[mirrors.deformable]"))
    bench.commission(strehl)
    bench.wait(5)
    strehl.start_loop("run --config rig.toml --closed")
    calm = bench.true_ratio()
    bench.wanted_m = POINTING_M
    bench.wait(RAMP_FRAMES)
    held, stage_at = bench.true_ratio(), np.hypot(*bench.stage)
    assert strehl("ctl status")["state"] == "closed"
    strehl.stop_loop()
    bench.pointing_m = bench.wanted_m = 0
    bench.wait(10)
    assert not bench.stage_command.any() and not bench.command.any()

    strehl.start_loop("run --config rig.toml --closed --set offload=[]")
    bench.wanted_m = POINTING_M
    bench.wait(RAMP_FRAMES + 50)
    ratios, tip, _ = np.array(bench.stars[-20:]).T
    alone = float(np.mean(ratios * np.exp(-(tip**2))))
    print(f"Strehl ratio: {calm:.3f} calm, {held:.3f} held, {alone:.3f} alone")
    assert calm > 0.5 and abs(held - calm) < 0.02 and alone < 0.5 * calm
    assert abs(stage_at - POINTING_M / STAGE_M) < 0.1, stage_at
