"""A PyTorch module's own NTK, beside `torch.func`'s two recipes and neural-tangents.

`python -m benchmarks.own_model cpu` counts processor time, for a busy machine.
"""

import json
import sys
import time

import numpy as np

from benchmarks.measure import in_fresh_process, print_table

# The shape of a row, and how many rows for 1 and for 10 outputs.
MODELS = {"MLP": ((64,), {1: 128, 10: 48}), "ConvNet": ((3, 16, 16), {1: 256, 10: 64})}
WIDTH, CHANNELS = 256, 32
CASES = [(name, outputs) for name in MODELS for outputs in (1, 10)]
CLOCK = time.process_time if "cpu" in sys.argv else time.perf_counter


def rows_of(name, outputs):
    shape, rows = MODELS[name]
    return np.random.default_rng(0).normal(size=(rows[outputs], *shape))


def timed(function, repeats):
    """Its result, its first time, and the best of all."""
    times = []
    for _ in range(repeats):
        start = CLOCK()
        result = function()
        times.append(CLOCK() - start)
    return result, times[0], min(times)


def module_of(name, outputs):
    from torch import nn

    from validation.modules import mlp

    if name == "MLP":
        return mlp(64, WIDTH, 3, outputs).double()
    convolutions = (nn.Conv2d(size, CHANNELS, 3, padding=1) for size in (3, CHANNELS, CHANNELS))
    hidden = (each for layer in convolutions for each in (layer, nn.ReLU()))
    return nn.Sequential(*hidden, nn.Flatten(), nn.Linear(CHANNELS * 256, outputs)).double()


def recipes(module, x):
    """The two methods of PyTorch's tutorial on the NTK; the second only for the first `rows`."""
    import torch
    from torch.func import functional_call, jacrev, jvp, vjp, vmap

    parameters = {name: each.detach() for name, each in module.named_parameters()}

    def of_row(at, row):
        return functional_call(module, at, row[None])[0]

    def contraction():
        jacobians = vmap(jacrev(of_row), (None, 0))(parameters, x).values()  # one for both sides
        return sum(torch.einsum("aip,bjp->aibj", *[each.flatten(2)] * 2) for each in jacobians)

    def block(a, b):
        output, pull_back = vjp(lambda at: of_row(at, a), parameters)
        seeds = torch.eye(len(output), dtype=output.dtype)
        return vmap(lambda seed: jvp(lambda at: of_row(at, b), (parameters,), pull_back(seed))[1])(
            seeds
        )

    return contraction, lambda rows: vmap(vmap(block, (None, 0)), (0, None))(x[:rows], x)


def peer_times():
    """Its Jacobian contraction, jitted. In float64 its convolutions take minutes."""
    from benchmarks.peer import import_peer

    jax, _, stax = import_peer()
    import neural_tangents

    times = []
    for name, outputs in CASES:
        x = np.moveaxis(rows_of(name, outputs), 1, -1)
        layer = stax.Dense(WIDTH) if name == "MLP" else stax.Conv(CHANNELS, (3, 3), padding="SAME")
        init, apply, _ = stax.serial(*[layer, stax.Relu()] * 3, stax.Flatten(), stax.Dense(outputs))
        dtype = np.float64 if name == "MLP" else np.float32
        jax.config.update("jax_enable_x64", name == "MLP")
        drawn = x, init(jax.random.key(0), x.shape)[1]
        x, parameters = jax.tree.map(lambda each, dtype=dtype: each.astype(dtype), drawn)
        options = {"trace_axes": (), "vmap_axes": 0, "implementation": 1}
        ntk = jax.jit(neural_tangents.empirical_ntk_fn(apply, **options))
        times.append(timed(lambda f=ntk, x=x, p=parameters: np.asarray(f(x, None, p)), 2)[2])
    return times


def main():
    import torch

    import widthwise as ww

    peer = in_fresh_process(__spec__.name, "peer", *sys.argv[1:], python=".venv-peer/bin/python")
    table = []
    for (name, outputs), peer_time in zip(CASES, peer, strict=True):
        module, x = module_of(name, outputs), torch.tensor(rows_of(name, outputs))
        one, (contraction, products) = ww.torch.single_network(module), recipes(module, x)
        found, cold, warm = timed(lambda one=one, x=x: one.ntk(x), 3)
        expected, _, contracted = timed(contraction, 2)
        by_products = len(x) * timed(lambda products=products: products(1), 2)[2]
        miss = np.abs(found - expected.numpy()).max() / np.abs(found).max()
        assert miss < 1e-6
        gains = (f"**{other / warm:.1f}x**" for other in (min(contracted, by_products), peer_time))
        row = warm, contracted, by_products, next(gains), peer_time, next(gains), cold
        table.append([f"{name}, {len(x)} rows x {outputs}", *row, f"{miss:.0e}"])
    print("## One module's NTK\n")
    print(
        f"The whole NTK in float64, in seconds, warm. The MLP has three ReLU layers of {WIDTH} on "
        f"64 features, and the ConvNet three of {CHANNELS} channels on 16x16 images. "
        "`torch.func`'s Jacobian contraction forms one Jacobian for both sides; its NTK-vector "
        "products are scaled up from one row. neural-tangents uses its jitted Jacobian "
        "contraction, in float32 for the ConvNet. A cold call converts and compiles. The last "
        "column is the relative distance from PyTorch's.\n"
    )
    header = "model", "ours", "contraction", "products", "speed-up", "peer", "speed-up", "cold"
    print_table([*header, "apart"], table)


if __name__ == "__main__":
    print(json.dumps(peer_times())) if "peer" in sys.argv else main()
