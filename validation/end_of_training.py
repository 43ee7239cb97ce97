"""Measurements on real trained networks, and the checks of cumulants and wiring that use them."""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import widthwise as ww
from validation.couplings import SCALES
from validation.plain import (
    batch_means,
    compare,
    extrapolated,
    forward,
    in_batches,
    layer_shapes,
    zeros,
)
from widthwise.prior.response import response
from widthwise.training.single.network import formula_and_frozen
from widthwise.training.tensors.ensemble import TensorEnsemble

TRAIN = np.array([[0.9, -0.6, 0.3], [-0.4, 1.1, 0.8], [0.2, 0.5, -1.3]])
TEST = np.array([[1.1, 0.7, 0.4], [0.8, 1.0, -0.5], [-0.9, -0.3, 0.6]])
TARGETS = np.array([[1.8, 1.5], [-1.0, -0.4], [1.0, 1.6]])
# Biases that start large and never train set the kernel and the NTK apart. Then every correlator
# counts in the cumulants at these test rows, and not the vertex alone.
SKEWED = {
    "net": ww.MLP(2, (32, 48), "tanh", **SCALES | {"bias_variance": 0.8, "bias_rate": 0.0}),
    "x": np.array([[1.2, 0.3, 0.2], [-0.3, 1.1, 0.6]]),
    "y": np.array([1.5, 1.0]),
    "x_test": np.array([[1.6, -0.9, 0.3], [-1.0, -0.8, -0.4]]),
    "algorithm": ww.GradientDescent(0.33),
}
STEPS = 24  # which leave 1e-4 of that problem's slower residual


def cumulants(net, networks, seed):
    """The third and fourth cumulants at the test rows of `SKEWED`, in batches.

    Most of a prediction's spread comes from one direction of the initial readout. That one is
    averaged by quadrature, which is exact through order 1/width on four nodes.
    """
    x, y, x_test, rate = SKEWED["x"], SKEWED["y"], SKEWED["x_test"], SKEWED["algorithm"].rate
    shapes, (nodes, weights) = layer_shapes(net, 3, 1), np.polynomial.hermite_e.hermegauss(4)
    gains = ww.kernels(net, x_test, x).ntk @ np.linalg.inv(ww.kernels(net, x).ntk)

    def moments(start, row, gain):
        def output(readout, change, rows):
            return forward(net, [*start[:-1], readout], change, rows)[..., 0]

        def spread(readout):
            return output(readout, zeros(shapes), row) - gain @ output(readout, zeros(shapes), x)

        def train(readout):
            slope = jax.grad(lambda change: jnp.sum((output(readout, change, x) - y) ** 2) / 2)

            def step(_, change):
                return jax.tree.map(lambda at, g: at - rate * g, change, slope(change))

            return output(readout, jax.lax.fori_loop(0, STEPS, step, zeros(shapes)), row)

        direction = jax.grad(spread)(start[-1])
        direction /= jnp.linalg.norm(direction)
        moves = nodes[:, None, None] - jnp.vdot(start[-1], direction)
        outputs = jax.vmap(train)(start[-1] + moves * direction) - gain @ y
        return jnp.array([outputs**power for power in range(1, 5)]) @ weights / weights.sum()

    def measure(start):
        return jax.vmap(moments, (None, 0, 0), 1)(start, x_test, gains)

    m1, m2, m3, m4 = batch_means(measure, shapes, networks, seed).swapaxes(0, 1)
    return {
        "third": m3 - 3 * m2 * m1 + 2 * m1**3,
        "fourth": m4 - 4 * m3 * m1 - 3 * m2**2 + 12 * m2 * m1**2 - 6 * m1**4,
    }


def ensemble_corrections(net, y, algorithm, networks, seed=0):
    """What finite width adds to the mean and covariance: measured in batches, and predicted."""
    prior = response(net, np.vstack([TEST, TRAIN]))
    tests = len(TEST)
    gain = np.linalg.solve(prior.ntk[tests:, tests:], prior.ntk[tests:, :tests]).T
    c = np.hstack([np.eye(tests), -gain])
    real = ww.simulate.trained(net, TRAIN, y, algorithm=algorithm, networks=networks, seed=seed)
    final, initial = real.outputs(np.vstack([TEST, TRAIN]))
    # c f(0) holds most of the spread, and its covariance is that of the prior.
    final, start = final[:, :tests], c @ initial
    change = final - final.mean(axis=0)
    products = np.einsum("nai,nbk->naibk", change, change) - np.einsum(
        "nai,nbk->naibk", start, start
    )
    shift, frozen = (
        np.einsum("ab,ik->aibk", c @ kernel @ c.T, np.eye(2))
        for kernel in (prior.nngp_shift, prior.nngp)
    )
    theory = TensorEnsemble(net, TRAIN, y, algorithm, seed, 2048).predict(TEST, covariance=True)
    return (
        {"mean": in_batches(final - gain @ y), "covariance": in_batches(products + shift)},
        {"mean": theory.mean - gain @ y, "covariance": theory.covariance - frozen},
    )


def single_residuals(net, algorithm, networks, first_seed=0):
    """The geometric mean error of one network's prediction: in full, and with its NTK frozen."""
    errors = []
    for seed in range(first_seed, first_seed + networks):
        single = ww.SingleNetwork.draw(net, 3, seed=seed)
        predicted = formula_and_frozen(single, TRAIN, TARGETS[:, 0], algorithm, TEST)
        real = ww.simulate.network(net, 3, seed=seed).train(TRAIN, TARGETS[:, 0], algorithm)(TEST)
        errors.append(np.linalg.norm(real.T - predicted, axis=1))
    return np.exp(np.log(errors).mean(axis=0))


def algorithms(net, step=1.2):
    largest = np.linalg.eigvalsh(ww.kernels(net, TRAIN).ntk)[-1]
    return {
        "flow": ww.GradientFlow(),
        "descent": ww.GradientDescent(step / largest),
        "direct": ww.DirectOptimization(),
    }


def check_cumulants():
    net = SKEWED["net"].replace(width=(48, 64))
    measured = extrapolated(cumulants, net, 10_000)
    theory = ww.trained_cumulants(**SKEWED | {"net": net})._asdict()
    title = f"Cumulants after descent, extrapolated from widths {net.widths} and their halves"
    return compare(title, measured, theory, 0.02)


def check_wiring():
    """The covariance between two outputs changes sign with either's targets; its noise does not."""
    net = ww.MLP(1, 256, "erf", **SCALES)
    (plain, theory), (flipped, _) = (
        ensemble_corrections(net, y, ww.DirectOptimization(), 8000)
        for y in (TARGETS, TARGETS * [1, -1])
    )
    measured = {"covariance": (plain["covariance"] - flipped["covariance"])[..., 0, :, 1] / 2}
    title = f"Between outputs, after direct optimisation, erf, width {net.width}"
    return compare(title, measured, {"covariance": theory["covariance"][:, 0, :, 1]}, 0.02)


if __name__ == "__main__":
    print("## The end of training, against real networks")
    results = [check_cumulants(), check_wiring()]
    sys.exit(0 if all(results) else 1)
