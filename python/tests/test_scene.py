"""A correlating sensor's scene, from Python."""

import numpy as np
import strehl
from astropy.io import fits
from conftest import DATA, message

CASE = DATA / "correlation"
FRAME = {"camera.width": 86, "camera.height": 87}


def test_a_controller_renews_its_scene_from_its_last_frame_without_a_shift():
    controller = strehl.Controller(CASE / "rig.toml", settings=FRAME)
    frame = fits.getdata(CASE / "frames.fits")[0]
    assert "common scene" in message(controller.renew_scene)
    controller.step(frame)
    before = controller.slopes.copy()
    controller.renew_scene()
    controller.step(frame)
    change = (controller.slopes - before).reshape(2, -1)
    assert 0 < np.abs(change).max() < 0.05 and np.abs(change.mean(axis=1)).max() < 1e-3


def test_any_other_sensor_has_no_scene(loop):
    assert "correlation" in message(loop.renew_scene)
