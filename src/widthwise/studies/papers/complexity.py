"""How the couplings grow with depth, and how many there are beside a network's parameters."""

from typing import NamedTuple

import numpy as np

from widthwise.core.checks import as_count, as_number
from widthwise.core.errors import OutOfRange
from widthwise.models.layered import LayeredModel
from widthwise.networks.mlp import MLP
from widthwise.prior.couplings import couplings

# The powers of K and of the NTK that each coupling is measured in.
_UNITS = {"V": (2, 0)} | dict.fromkeys("DF", (1, 1)) | dict.fromkeys("ABPQ", (0, 2))
_UNITS |= dict.fromkeys("RSTU", (-1, 3))


class ModelComplexity(NamedTuple):
    """How many numbers specify the trained network, on a given number of rows.

    Attributes:
        parameters: Its weights and biases.
        infinite_width: The targets and the two kernels.
        finite_width: Those, and the entries of the eleven couplings that no symmetry ties together.
    """

    parameters: int
    infinite_width: int
    finite_width: int


def coupling_ratios(net: MLP, mean_square: float = 1.0) -> dict[str, float]:
    """Each coupling of one input in units of its kernels: the size of its 1/width correction.

    They are V / K^2; D and F over K H; A, B, P and Q over H^2; and R, S, T and U times K / H^3.
    At criticality they go as depth / width. `mean_square` is that of the input's features.
    """
    found = couplings(net, [[as_number(mean_square, "mean_square", at_least=0) ** 0.5]])
    kernels = np.array([found.nngp.item(), found.ntk.item()])
    if not kernels.min() > 1e-70:
        raise OutOfRange(
            "A kernel of this input vanishes: use critical variances, or a larger input."
        )
    return {
        name: float(found[name].item() / np.prod(kernels ** _UNITS[name])) for name in found.names
    }


def model_complexity(
    net: MLP, features: int, rows: int, test_rows: int = 0, outputs: int = 1
) -> ModelComplexity:
    """Count the parameters of `net`, and the numbers that predict its training on `rows` rows."""
    rows, outputs = as_count(rows, "rows"), as_count(outputs, "outputs")
    n = rows + as_count(test_rows, "test_rows", at_least=0)

    def unordered(items: int) -> int:
        return items * (items + 1) // 2

    pairs = unordered(n)
    entries = {
        "VA": unordered(pairs),
        "D": pairs**2,
        "FSTU": unordered(n**2),
        "B": (n**4 + 3 * n**2) // 4,
        "PR": n**2 * pairs,
        "Q": n**4,
    }
    gaussian = outputs * rows + 2 * pairs
    return ModelComplexity(
        LayeredModel.of(net, (as_count(features, "features"),), outputs).size,
        gaussian,
        gaussian + sum(len(names) * count for names, count in entries.items()),
    )
