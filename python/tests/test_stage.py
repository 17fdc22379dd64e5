"""A Python function as a stage of a running loop."""

import numpy as np
import pytest
import strehl
from conftest import message, result


def test_a_function_makes_the_commands_and_the_recording_verifies_without_it(loop):
    loop.record("night")
    seen = {}

    def half_steps(shown):
        command = (shown.last + shown.built_in) / 2
        seen[shown.frame_id] = (shown.pixels.copy(), shown.slopes.copy(), command)
        return command

    loop.run_stage(half_steps, frames=50, pixels=True)
    loop.capture(5)
    stage = loop.status()["stage"]
    assert (stage["name"], stage["answered"], stage["attached"]) == (
        "half_steps",
        50,
        False,
    )
    loop.stop_recording()
    night = strehl.open_recording("night")
    for frame_id, (pixels, slopes, command) in seen.items():
        (row,) = np.flatnonzero(night.ids == frame_id)
        assert (night.frames[row] == pixels).all()
        assert (night.slopes[row] == slopes).all()
        assert (night.commands[row] == command).all()
    assert result("replay night --verify")["tolerance"] == 0


def test_a_function_that_fails_leaves_the_loop_to_its_own_law(loop):
    with pytest.raises(ZeroDivisionError):
        loop.run_stage(lambda shown: 1 / 0)
    for wrong in [0.0, np.zeros(20), np.zeros(21, complex), ["0"] * 21]:
        assert "21 real numbers" in message(loop.run_stage, lambda _, w=wrong: w)
    not_finite = np.full(21, np.nan)
    refusal = message(loop.run_stage, lambda shown: not_finite, most_misses=7)
    assert "7 were not finite" in refusal
    assert "budget" in message(loop.run_stage, lambda shown: None, budget_us=-1)
    loop.run_stage(lambda shown: None, frames=10, after_send=True)
    assert loop.state == "closed"


def test_a_stage_returns_when_its_loop_ends(loop):
    loop.run_stage(lambda shown: loop.stop())


def test_the_modal_law_takes_arrays_of_numpy(loop):
    sections = np.tile([0.5, 0, 0, 1, -0.5, 0], (4, 1, 1))
    loop.set({"modal.count": 4, "modal.sections": sections, "modal.gain": [0.1] * 4})
    assert loop.status()["modal"] == {"modes": 4, "filtered_modes": 4}
