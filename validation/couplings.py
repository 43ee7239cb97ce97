"""The eleven couplings, against real networks at initialisation."""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np

import widthwise as ww
from validation.plain import (
    batch_means,
    compare,
    extrapolated,
    forward,
    in_batches,
    layer_shapes,
    zeros,
)

SCALES = {
    "weight_variance": 1.6,
    "bias_variance": 0.1,
    "weight_rate": 1.1,
    "bias_rate": 0.4,
    "output_scale": 1.3,
}
# Close enough together that no entry of a coupling is lost in the noise, and of unequal lengths.
INPUTS = np.array([[1.2, 0.3, 0.2], [0.7, -0.4, 0.3], [1.5, 0.8, -0.6], [0.9, 0.1, 0.9]])


def kernel_couplings(net, networks, seed):
    """V, D, F, A and B, measured in batches along the first axis."""
    outputs = 6
    draws = ww.simulate.prior(net, INPUTS, networks=networks, outputs=outputs, ntk=True, seed=seed)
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
    return {name: in_batches(values) for name, values in each.items()}


def differential_couplings(net, networks, seed):
    """The entry (0, 1, 2, 3) of P, Q, R, S, T and U, by plain autodiff, in batches."""
    shapes = layer_shapes(net, INPUTS.shape[1], 2)

    def output(hidden, row, readout, which, change):
        start = [*hidden, jnp.outer(readout, np.eye(2)[which])]
        return forward(net, start, change, INPUTS[row])[which]

    def along(f, *directions):
        for direction in directions:
            f = functools.partial(lambda g, v, at: jax.jvp(g, (at,), (v,))[1], f, direction)
        return f(zeros(shapes))

    def measure(start):
        leg, (a, b) = functools.partial(functools.partial, output, start[:-1]), start[-1].T
        # The dNTK is linear in the readout that it shares with f_4. So the mean of their product
        # over that readout is exactly the dNTK with f_4's features in its place.
        features = jax.grad(lambda readout: leg(3, readout, 1)(zeros(shapes)))(b)
        f1, f2, f3, f4 = leg(0, a, 0), leg(1, a, 0), leg(2, b, 1), leg(3, b, 1)
        g2, g3, g4, g2_with_b, g3_with_features = (
            along(jax.grad(f)) for f in (f2, f3, f4, leg(1, b, 1), leg(2, features, 1))
        )

        def second(one, other, g, other_g):
            return sum(map(jnp.vdot, along(jax.grad(one), g), along(jax.grad(other), other_g)))

        return jnp.array(
            [
                along(leg(0, features, 0), g2_with_b, g3),
                along(f1, g2, g3_with_features),
                along(f1, g2, g3, g4),
                second(f1, f2, g3, g4),
                second(f1, f4, g2, g3),
                second(f1, f3, g4, g2),
            ]
        )

    return dict(zip("PQRSTU", batch_means(measure, shapes, networks, seed).T, strict=True))


def check(measure, activation, widths, networks):
    net = ww.MLP(len(widths), widths, activation, **SCALES)
    found, measured = ww.couplings(net, INPUTS), extrapolated(measure, net, networks)
    entry = (0, 1, 2, 3) if measure is differential_couplings else ()
    theory = {name: found[name][entry] for name in measured}
    title = f"{activation}, extrapolated from widths {widths} and their halves"
    return compare(title, measured, theory, next_order=0.02)


if __name__ == "__main__":
    print("## Couplings against real networks")
    results = [
        check(kernel_couplings, "gelu", (48, 64, 56), 20_000),
        check(kernel_couplings, "relu", (48, 64, 56), 20_000),
        check(differential_couplings, "gelu", (96, 128, 112), 6000),
    ]
    sys.exit(0 if all(results) else 1)
