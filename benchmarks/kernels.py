"""Infinite width, beside neural-tangents."""

import numpy as np

from benchmarks.measure import print_table
from benchmarks.peer import DEPTH, FEATURES, measure

CASES = [
    *(("kernels", name, rows) for name in ("relu", "erf", "gelu") for rows in (2000, 5000)),
    ("kernels", "tanh", 300),
    ("posterior", "relu", 3000),
    ("trained", "relu", 3000),
]


def row(job, activation, rows):
    ours, peer = (measure(library, job, activation, rows) for library in ("ours", "peer"))
    tolerance = 1e-2 if activation == "tanh" else 1e-6  # the peer's quadrature is that rough
    np.testing.assert_allclose(ours.sample, peer.sample, rtol=tolerance, atol=1e-7)
    return [
        f"{job}, {activation}, {rows:,} rows",
        *(ours.warm, peer.warm, f"**{peer.warm / ours.warm:.1f}x**"),
        ours.warm / measure("ours", "gram", activation, rows).warm,
        *(ours.cold, peer.cold, ours.memory, peer.memory),
    ]


if __name__ == "__main__":
    print(
        f"## Beside neural-tangents\n\nDepth {DEPTH}, {FEATURES} features, float64, each job in a "
        "fresh process; the two libraries' results are checked to agree. `kernels` is the NNGP and "
        "the NTK. `posterior` and `trained` fit, then predict mean and variance at a third as many "
        "rows. neural-tangents 0.6.5 is jitted; its tanh is a degree-25 quadrature, and ours is "
        "good to 1e-8. The Gram product `x @ x.T` is the limit for any kernel.\n"
    )
    header = ["job", "warm s", "peer s", "speed-up", "in Gram products"]
    print_table([*header, "cold s", "peer s", "peak GB", "peer GB"], [row(*case) for case in CASES])
