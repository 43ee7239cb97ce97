"""The couplings, one network's prediction and the tensor ensemble, each against real networks."""

import functools
import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np

import widthwise as ww
from widthwise.core.arrays import in_float64
from widthwise.gaussian.neurons import mean_and_error
from widthwise.prior.response import response
from widthwise.training.single.network import formula_and_frozen
from widthwise.training.tensors.ensemble import TensorEnsemble

BATCHES = 20
SCALES = {
    "weight_variance": 1.6,
    "bias_variance": 0.1,
    "weight_rate": 1.1,
    "bias_rate": 0.4,
    "output_scale": 1.3,
}
# Close enough together that no entry of a coupling is lost in the noise, and of unequal lengths.
INPUTS = np.array([[1.2, 0.3, 0.2], [0.7, -0.4, 0.3], [1.5, 0.8, -0.6], [0.9, 0.1, 0.9]])
TRAIN = np.array([[0.9, -0.6, 0.3], [-0.4, 1.1, 0.8], [0.2, 0.5, -1.3]])
TEST = np.array([[1.1, 0.7, 0.4], [0.8, 1.0, -0.5], [-0.9, -0.3, 0.6]])
TARGETS = np.array([[1.8, 1.5], [-1.0, -0.4], [1.0, 1.6]])


def kernel_couplings(net, x, networks, seed=0):
    """V, D, F, A and B, measured in batches along the first axis."""
    outputs = 6
    draws = ww.simulate.prior(net, x, networks=networks, outputs=outputs, ntk=True, seed=seed)
    kernel = net.output_scale**2 * draws.kernels[:, -1]
    own = np.einsum("naibi->niab", draws.ntk)
    apart = (1 - np.eye(outputs)) / (outputs * (outputs - 1))
    between = draws.ntk * apart[:, None, :]
    dk, dh = kernel - kernel.mean(axis=0), own - own.mean(axis=(0, 1))
    each = {
        "V": np.einsum("nab,ncd->nabcd", dk, dk),
        "D": np.einsum("nab,ncd->nabcd", dk, dh.mean(axis=1)),
        "F": np.einsum(
            "nai,nck,nbidk->nabcd", draws.outputs, draws.outputs, between, optimize=True
        ),
        "A": np.einsum("niab,ik,nkcd->nabcd", dh, apart, dh, optimize=True),
        "B": np.einsum("naick,nbidk->nabcd", draws.ntk, between, optimize=True),
    }
    return {name: _in_batches(values) for name, values in each.items()}


@in_float64
def differential_couplings(net, x, networks, seed=0):
    """P, Q, R, S, T and U at the four rows of `x`, by plain autodiff, in batches."""
    sizes = (x.shape[1], *net.widths, 2)
    shapes = [(fan_in + 1, fan_out) for fan_in, fan_out in itertools.pairwise(sizes)]

    def output(start, leg, change):
        z = x[leg[0]]
        for index, (initial, move) in enumerate(zip(start, change, strict=True)):
            h = (net.phi(z) if index else z) / np.sqrt(len(z))
            z = jnp.append(net.weight_variance**0.5 * h, net.bias_variance**0.5) @ initial
            z += jnp.append(net.weight_rate**0.5 * h, net.bias_rate**0.5) @ move
        return net.output_scale * z[leg[1]]

    def along(f, *directions):
        for direction in directions:
            f = functools.partial(lambda g, v, at: jax.jvp(g, (at,), (v,))[1], f, direction)
        return f

    def measure(start):
        zero = [jnp.zeros(shape) for shape in shapes]
        # Rows 1 and 2 go with one output, and rows 3 and 4 with the other; for P, 1 with 4.
        legs = [(0, 0), (1, 0), (2, 1), (3, 1), (1, 1), (3, 0)]
        f1, f2, f3, f4, *_ = f = [functools.partial(output, start, leg) for leg in legs]
        _, g2, g3, g4, g2_swapped, _ = (jax.grad(one)(zero) for one in f)

        def second(one, other, g, other_g):
            turned = (along(jax.grad(a), b)(zero) for a, b in ((one, g), (other, other_g)))
            return sum(map(jnp.vdot, *turned))

        def over_the_readout():
            """Both factors of P are linear in the readout, whose average is then exact."""

            def factors(readout):
                one, four = (
                    functools.partial(output, [*start[:-1], readout], legs[i]) for i in (0, 5)
                )
                return jnp.array([along(one, g2_swapped, g3)(zero), four(zero)])

            return jnp.vdot(*jax.jacrev(factors)(start[-1].astype(float)))

        return {
            "P": over_the_readout(),
            "Q": along(f1, g2, g3)(zero) * f4(zero),
            "R": along(f1, g2, g3, g4)(zero),
            "S": second(f1, f2, g3, g4),
            "T": second(f1, f4, g2, g3),
            "U": second(f1, f3, g4, g2),
        }

    rng, batch = np.random.default_rng(seed), jax.jit(functools.partial(jax.lax.map, measure))
    draws = (
        batch([rng.standard_normal((networks // BATCHES, *shape), np.float32) for shape in shapes])
        for _ in range(BATCHES)
    )
    return jax.tree.map(lambda *values: np.mean(values, axis=1), *draws)


def extrapolated(measure, net, networks):
    """A measurement of order 1/width, less its next order, which half the width reveals."""
    half = net.replace(width=[width // 2 for width in net.widths])
    wide, narrow = (measure(one, INPUTS, networks) for one in (net, half))
    return {name: 2 * wide[name] - narrow[name] / 2 for name in wide}


def shifts(net, networks, seed=0):
    """The shifts of a sine network's mean kernel and NTK: measured in batches, and predicted."""
    draws = ww.simulate.prior(net, INPUTS, networks=networks, outputs=4, ntk=True, seed=seed)
    # What a layer's kernel has beyond its mean given the layer before averages to exactly zero.
    first = net.bias_variance + net.weight_variance * INPUTS @ INPUTS.T / INPUTS.shape[1]
    before = np.concatenate([np.tile(first, (networks, 1, 1, 1)), draws.kernels[:, :-1]], axis=1)
    own = np.einsum("nlaa->nla", before)
    sine = np.exp(-(own[..., None] + own[..., None, :]) / 2) * np.sinh(before)
    surprises = (draws.kernels - net.bias_variance - net.weight_variance * sine).reshape(
        networks, -1
    )

    def controlled(values):
        flat = values.reshape(networks, -1)
        fitted = surprises @ np.linalg.lstsq(surprises, flat - flat.mean(axis=0), rcond=1e-6)[0]
        return _in_batches(values - fitted.reshape(values.shape))

    theory = response(net, INPUTS)
    kernel, ntk = net.output_scale**2 * draws.kernels[:, -1], np.einsum("naibi->nab", draws.ntk) / 4
    return {
        "kernel": (controlled(kernel - theory.nngp), theory.nngp_shift),
        "NTK": (controlled(ntk - theory.ntk), theory.ntk_shift),
    }


def single_residuals(net, algorithm, networks, first_seed=0):
    """The geometric mean error of one network's prediction: in full, and with its NTK frozen."""
    errors = []
    for seed in range(first_seed, first_seed + networks):
        single = ww.SingleNetwork.draw(net, 3, seed=seed)
        predicted = formula_and_frozen(single, TRAIN, TARGETS[:, 0], algorithm, TEST)
        real = ww.simulate.network(net, 3, seed=seed).train(TRAIN, TARGETS[:, 0], algorithm)(TEST)
        errors.append(np.linalg.norm(real.T - predicted, axis=1))
    return np.exp(np.log(errors).mean(axis=0))


def ensemble_corrections(net, algorithm, networks, seed=0):
    """What finite width adds to the mean and covariance: measured in batches, and predicted."""
    prior = response(net, np.vstack([TEST, TRAIN]))
    tests = len(TEST)
    gain = np.linalg.solve(prior.ntk[tests:, tests:], prior.ntk[tests:, :tests]).T
    c = np.hstack([np.eye(tests), -gain])
    real = ww.simulate.trained(
        net, TRAIN, TARGETS, algorithm=algorithm, networks=networks, seed=seed
    )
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
    theory = TensorEnsemble(net, TRAIN, TARGETS, algorithm, seed, 2048).predict(
        TEST, covariance=True
    )
    return {
        "mean": (_in_batches(final - gain @ TARGETS), theory.mean - gain @ TARGETS),
        "covariance": (_in_batches(products + shift), theory.covariance - frozen),
    }


def algorithms(net, step=1.2):
    largest = np.linalg.eigvalsh(ww.kernels(net, TRAIN).ntk)[-1]
    return {
        "flow": ww.GradientFlow(),
        "descent": ww.GradientDescent(step / largest),
        "direct": ww.DirectOptimization(),
    }


def discrepancy(batches, theory):
    """The measurement's distance from `theory`, and its standard error, as shares of `theory`."""
    measured, error = mean_and_error(batches)
    size = np.linalg.norm(theory)
    return np.linalg.norm(measured - theory) / size, np.linalg.norm(error) / size


def _in_batches(values):
    return values.reshape(BATCHES, -1, *values.shape[1:]).mean(axis=1)


def _compare(title, comparisons, second_order):
    """Print a table; a row passes within three standard errors and the next order's share."""
    print(f"\n### {title}\n")
    print("| quantity | theory's size | off by | standard error | |\n|---|---|---|---|---|")
    passed = True
    for name, (batches, theory) in comparisons.items():
        off, error = discrepancy(batches, theory)
        passed &= (good := off < 3 * error + second_order < 1)
        size = np.linalg.norm(theory)
        print(f"| {name} | {size:.3g} | {off:.1%} | {error:.1%} | {'ok' if good else 'FAILED'} |")
    return passed


def check_couplings():
    passed = True
    for activation in ("gelu", "relu"):
        net = ww.MLP(3, (96, 128, 112), activation, **SCALES)
        theory, rows = ww.couplings(net, INPUTS), {}
        for name, batches in extrapolated(kernel_couplings, net, 8000).items():
            rows[name] = batches, theory[name]
        if activation == "gelu":
            for name, batches in extrapolated(differential_couplings, net, 10000).items():
                rows[f"{name} at one entry"] = batches, theory[name][0, 1, 2, 3]
        title = f"Couplings of {activation}, extrapolated from widths {net.widths} and their halves"
        passed &= _compare(title, rows, 0.02)
    return passed


def check_shifts():
    net = ww.MLP(3, (16, 20, 18), "sin", **SCALES)
    return _compare(f"Shifts of the means, sin, widths {net.widths}", shifts(net, 100_000), 0.15)


def check_single_network():
    print("\n### One tanh network of depth 2: geometric mean error\n")
    print("| algorithm | width 32 | 128 | 512 | slope | slope with a frozen NTK |")
    print("|---|---|---|---|---|---|")
    net, widths, passed = ww.MLP(2, None, "tanh", **SCALES), [32, 128, 512], True
    for name, algorithm in algorithms(net, step=1.0).items():
        errors = np.array([single_residuals(net.replace(width=n), algorithm, 15) for n in widths])
        slope, frozen_slope = np.polyfit(np.log(widths), np.log(errors), 1)[0]
        passed &= abs(slope + 2) < 0.4
        cells = " | ".join(f"{error:.1e}" for error in errors[:, 0])
        print(f"| {name} | {cells} | {slope:.2f} | {frozen_slope:.2f} |")
    return passed


def check_flow_ensemble():
    net = ww.MLP(2, (32, 48), "erf", **SCALES)
    rows = ensemble_corrections(net, ww.GradientFlow(), 40_000)
    masks = {"rows": 1 - np.eye(len(TEST))[:, None, :, None], "outputs": 1 - np.eye(2)[:, None]}
    for part, mask in masks.items():
        rows[f"covariance between {part}"] = [mask * values for values in rows["covariance"]]
    return _compare(f"Corrections after gradient flow, erf, widths {net.widths}", rows, 0.15)


def check_other_ensembles():
    """The same networks under two algorithms differ by little but the rule, so few are enough."""
    net, theory = ww.MLP(2, (128, 192), "erf", **SCALES), {}

    def differences(sized, _, networks):
        runs = {
            name: ensemble_corrections(sized, rule, networks)
            for name, rule in algorithms(net).items()
        }
        measured = {}
        for name, moment in itertools.product(("descent", "direct"), ("mean", "covariance")):
            key = f"{name} less flow: {moment}"
            measured[key], predicted = map(np.subtract, runs[name][moment], runs["flow"][moment])
            theory.setdefault(key, predicted)
        return measured

    rows = {
        key: (batches, theory[key]) for key, batches in extrapolated(differences, net, 2000).items()
    }
    return _compare(
        f"Other algorithms, extrapolated from widths {net.widths} and their halves", rows, 0.05
    )


def check_reproductions():
    """Those too slow for the tests. The slides misprint the first two claims of interpolation."""
    print("\n### The slides' claims\n\n| claim | measured | verdict |\n|---|---|---|")
    names = ("interpolation", "end-of-training", "residual-connections", "coupling-growth")
    claims = [claim for name in names for claim in ww.studies.reproduce(name).claims]
    for claim in claims:
        print(f"| {claim.statement} | {claim.measured} | {claim.verdict} |")
    return [index for index, claim in enumerate(claims) if not claim.holds] == [0, 1]


if __name__ == "__main__":
    print("## Couplings and the end of training, against real networks")
    checks = (
        check_couplings,
        check_shifts,
        check_single_network,
        check_flow_ensemble,
        check_other_ensembles,
        check_reproductions,
    )
    results = [check() for check in checks]
    sys.exit(0 if all(results) else 1)
