"""Kernels of convolutional and other networks, beside neural-tangents.

    python -m benchmarks.layers [LIBRARY CASE]

With arguments it times one case for one library, in this process.
"""

import json
import sys
import warnings

import numpy as np

from benchmarks.architectures import CASES, our_network, peer_kernel
from benchmarks.measure import cold_and_warm, peak_gigabytes, print_table, seconds
from benchmarks.peer import import_peer, measure


def ours(case, x):
    import widthwise as ww

    net, found = our_network(case.layers), []
    cold = seconds(lambda: ww.kernels(net, x[:2]))
    warm = seconds(lambda: found.extend(ww.kernels(net, x)))
    return {"cold": cold, "warm": warm, "sample": [kernel[0, 1] for kernel in found]}


def peer(case, x):
    """A whole matrix would take it up to half an hour, so one batch is timed and scaled up."""
    jax, _, stax = import_peer()
    warnings.simplefilter("ignore")  # about assumptions that these networks meet
    kernel_fn = peer_kernel(case.layers, stax)
    compiled = jax.jit(lambda a, b: tuple(kernel_fn(a, b, ("nngp", "ntk"))))

    def timed(batch):
        def run():
            return jax.block_until_ready(compiled(x[:batch], x[1 : batch + 1]))

        cold, warm = cold_and_warm(run)
        figures = {"cold": cold, "warm": warm * (len(x) / batch) ** 2, "batch": batch}
        return figures | {"sample": [float(kernel[0, 0]) for kernel in run()]}

    return min(map(timed, case.batches), key=lambda figures: figures["warm"])


def row(name):
    case = CASES[name]
    found, other = (measure(library, name, module="layers") for library in ("ours", "peer"))
    np.testing.assert_allclose(found.sample, other.sample, rtol=1e-7)
    return [
        *(name, "x".join(map(str, case.shape)), case.rows),
        *(found.warm, other.warm, other.batch, f"**{other.warm / found.warm:.1f}x**"),
        *(found.cold, other.cold, found.memory, other.memory),
    ]


def main(library=None, name=None):
    if library:
        case = CASES[name]
        x = np.random.default_rng(0).standard_normal((case.rows, *case.shape))
        figures = (peer if library == "peer" else ours)(case, x)
        print(json.dumps(figures | {"memory": peak_gigabytes()}))
        return
    print(
        "## Networks of layers\n\nThe NNGP and the NTK of a whole symmetric matrix, in float64, "
        "with ReLU unless named. Each job has a fresh process, and an entry of each kernel is "
        "checked to agree to 1e-7. Our time is measured on the whole matrix. That of "
        "neural-tangents 0.6.5 is the best warm time of one jitted batch, at the best size tried, "
        "times the number of batches; it computes both triangles. Cold is the first call, on two "
        "rows or one batch. The peer's peak memory is over all the sizes tried.\n"
    )
    header = ["network", "input", "rows", "warm s", "peer s", "its batch", "speed-up"]
    print_table([*header, "cold s", "peer s", "peak GB", "peer GB"], map(row, CASES))


if __name__ == "__main__":
    main(*sys.argv[1:])
