"""Trained ensembles against a plain jitted loop, and their memory."""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np

import widthwise as ww
from benchmarks.measure import in_fresh_process, peak_gigabytes, print_table, seconds
from tests.cases import load, network_of
from tests.simulate import plain
from widthwise import simulate

TARGET_ERROR = 1e-3
CONVERGED = 1e-3


def plain_loop(net, x, y, x_test, rate, steps):
    """A jitted float32 function from a key to one network's outputs after gradient descent."""
    sizes, targets = [x.shape[1], *net.widths, y[0].size], y.reshape(len(y), -1)
    loss_and_gradient = jax.value_and_grad(
        lambda layers: jnp.sum((plain.apply(net, layers, x) - targets) ** 2) / 2
    )

    def step(state):
        layers, _, count = state
        loss, gradient = loss_and_gradient(layers)
        return jax.tree.map(lambda a, b: a - rate * b, layers, gradient), loss, count + 1

    @jax.jit
    def train(key):
        keys = jax.random.split(key, (net.depth + 1, 2))
        layers = [
            (jax.random.normal(k[0], (fan_in, fan_out)), jax.random.normal(k[1], (fan_out,)))
            for k, fan_in, fan_out in zip(keys, sizes, sizes[1:], strict=False)
        ]
        floor = 0.0 if steps else CONVERGED**2 * y.size / 2
        layers, _, _ = jax.lax.while_loop(
            lambda state: (state[1] >= floor) & (state[2] < (steps or 100_000)),
            step,
            (layers, jnp.inf, 0),
        )
        return plain.apply(net, layers, x_test)

    return train


def race(case, steps, networks):
    net, (x, y, x_test) = network_of(case), plain.data_of(case)
    rate = 1 / np.linalg.eigvalsh(ww.kernels(net, x).ntk)[-1]
    algorithm = ww.GradientDescent(rate, steps) if steps else ww.GradientFlow()
    train, outputs, predictions = plain_loop(net, x, y, x_test, float(rate), steps), [], []

    def ours():
        fit = simulate.trained(net, x, y, algorithm=algorithm, networks=networks)
        predictions.append(fit.predict(x_test))

    def theirs():
        outputs.extend(np.asarray(train(key)) for key in keys)

    keys = list(jax.random.split(jax.random.key(0), networks // 2))
    train(keys[0]), ours()  # compile both
    slow = seconds(theirs) / len(keys) * np.var(outputs, axis=0, ddof=1).mean() / TARGET_ERROR**2
    fast = seconds(ours) * np.mean(predictions[-1].mean_se ** 2) / TARGET_ERROR**2
    training = f"{steps} steps of descent" if steps else "to convergence"
    return [case["name"], training, float(slow), float(fast), f"{slow / fast:.0f}x"]


def memory(networks):
    x, y, x_test = plain.table(8)
    fit = simulate.trained(ww.MLP(2, 256), x, y, algorithm=ww.GradientFlow(0.1), networks=networks)
    fit.predict(x_test)
    print(json.dumps(peak_gigabytes()))


def main():
    cases = load("trained_ensembles")
    print(
        "## Real networks\n\n"
        f"Seconds to a standard error of {TARGET_ERROR} in the ensemble mean, scaled from a warm "
        "run of each. The plain loop trains one network after another by jitted gradient descent "
        "in float32, at the rate 1 / (largest NTK eigenvalue), until the residual is "
        f"{CONVERGED} or for a number of steps. `simulate.trained` follows gradient flow to "
        "convergence, or takes the same steps.\n"
    )
    races = [race(cases[1], None, 400), race(cases[1], 100, 400), race(cases[4], None, 32)]
    print_table(["case", "training", "plain loop", "simulate.trained", "ratio"], races)
    print("Peak memory of a process that trains networks of depth 2 and width 256:\n")
    peaks = [[n, in_fresh_process("benchmarks.simulators", n)] for n in (400, 4000)]
    print_table(["networks", "GB"], peaks)


if __name__ == "__main__":
    memory(int(sys.argv[1])) if sys.argv[1:] else main()
