"""Train a small network on the simulated pyramid, and close the loop with it.

A pyramid's signal flattens as the aberration grows, so a matrix sees too little of a large
one. The network learns to scale the matrix's answer, from random shapes under the lamp. It
then makes the commands, as a stage. On this modulated pyramid it is hardly better than its
matrix: it shows the way in, for a model of your own. It is plain NumPy, so that it needs
nothing else; a PyTorch model takes `torch.from_numpy(shown.slopes)` in the same place.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import strehl
from numpy.typing import NDArray

Array = NDArray[np.float32]

RUN = """-m strehl run --preset pyramid --lockstep --duration 10m --engine cpu
    --set sim.frame_px=32 --set sim.windows_across=12 --set sim.windows=112
    --set sim.diameter_m=1.5 --set sim.actuators_across=7 --set sim.actuators=37
    --set sim.obscuration=0 --set sim.outer_scale_m=10 --set sim.lamp_noise=true"""
ACTUATORS, HIDDEN, SHAPES, DELAY_FRAMES = 37, 32, 4000, 2
LARGEST_RMS, GAIN, LEAK = 0.02, 0.4, 0.99


@contextmanager
def simulated_loop(options: str) -> Iterator[strehl.Loop]:
    words = [sys.executable, *RUN.split(), *options.split()]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        try:
            yield strehl.connect(process.pid, wait_s=60)
        finally:
            process.terminate()


def examples(random: np.random.Generator) -> tuple[Array, Array]:
    """Slopes, and the shapes that caused them, with the loop open under the lamp."""
    sizes = random.uniform(0, LARGEST_RMS, (SHAPES, 1))
    shapes = sizes * random.normal(size=(SHAPES, ACTUATORS))
    with simulated_loop("--set sim.light=lamp") as loop:
        loop.flatten()
        # The sensor cannot see piston.
        loop.play(shapes - shapes.mean(axis=1, keepdims=True), repeat=True)
        seen = loop.capture(SHAPES + DELAY_FRAMES)
    return seen.slopes[DELAY_FRAMES:], seen.commands[:-DELAY_FRAMES]


class Network:
    """A matrix, whose answer a hidden layer scales for each actuator."""

    def __init__(self, slopes: Array, shapes: Array, random: np.random.Generator):
        ridge = 1e-3 * len(slopes) * slopes.var() * np.eye(slopes.shape[1])
        self.matrix = np.linalg.solve(slopes.T @ slopes + ridge, slopes.T @ shapes)
        self.scale = 1 / float(slopes.std())
        inputs = slopes.shape[1]
        self.weights = [
            random.normal(0, inputs**-0.5, (inputs, HIDDEN)),
            np.zeros((HIDDEN, ACTUATORS)),
        ]

    def layers(self, slopes: Array) -> tuple[Array, Array, Array, Array]:
        sizes = np.abs(self.scale * slopes)
        hidden = np.maximum(sizes @ self.weights[0], 0)
        linear = slopes @ self.matrix
        return sizes, hidden, linear, linear * (1 + hidden @ self.weights[1])

    def train(self, slopes: Array, shapes: Array, random: np.random.Generator) -> None:
        """Gradient descent with Adam's steps on the squared error, and weight decay."""
        means = [np.zeros_like(weights) for weights in self.weights]
        squares = [np.full_like(weights, 1e-12) for weights in self.weights]
        for _ in range(1500):
            batch = random.integers(len(slopes), size=128)
            sizes, hidden, linear, answer = self.layers(slopes[batch])
            blame = (answer - shapes[batch]) * linear / LARGEST_RMS**2
            earlier = (blame @ self.weights[1].T) * (hidden > 0)
            for layer, gradient in enumerate([sizes.T @ earlier, hidden.T @ blame]):
                means[layer] += 0.1 * (gradient - means[layer])
                squares[layer] += 0.01 * (gradient**2 - squares[layer])
                step = means[layer] / np.sqrt(squares[layer]) + 3 * self.weights[layer]
                self.weights[layer] -= 5e-4 * step


def main() -> None:
    random = np.random.default_rng(1)
    slopes, shapes = examples(random)
    network = Network(slopes[500:], shapes[500:], random)
    network.train(slopes[500:], shapes[500:], random)
    *_, linear, learned = network.layers(slopes[:500])
    errors = [
        (found - shapes[:500]).std() / shapes.std() for found in (linear, learned)
    ]
    print("Error on new shapes: {:.1%} by a matrix, {:.1%} learned".format(*errors))

    def learned_law(shown: strehl.StageInput) -> Array:
        return LEAK * shown.last - GAIN * network.layers(shown.slopes)[-1]

    with simulated_loop("--set control.gain=0") as loop:
        before = loop.status()["strehl"]["latest"]
        loop.set(leak=1)
        loop.run_stage(learned_law, frames=1000)
        status = loop.status()
    print(
        f"Strehl ratio: {before:.2f} before, {status['strehl']['latest']:.2f} with it"
    )
    assert status["strehl"]["latest"] > 0.8 and status["stage"]["answered"] == 1000


if __name__ == "__main__":
    main()
