"""The couplings: all that a network at initialisation adds to its kernels at order 1/width."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats, in_float64
from widthwise.core.checks import as_choice, as_count, as_inputs
from widthwise.core.errors import OutOfRange
from widthwise.core.limits import require_memory
from widthwise.core.linalg import principal_root
from widthwise.gaussian.neurons import (
    SCRAMBLES,
    Neurons,
    mean_and_error,
    white_points,
    widened,
)
from widthwise.networks.activations import has_corner
from widthwise.networks.derivatives import derivatives_at
from widthwise.networks.mlp import MLP, as_mlp
from widthwise.prior.coupling_table import TABLE, Layer
from widthwise.prior.response import response

_WITH_A_CORNER = "VDFAB"
_WORK = 3e9  # points of a scramble, times layers, times the cost of a point


def _tensor(name: str, meaning: str) -> property:
    return property(lambda self: self[name], doc=meaning)


@dataclass(frozen=True, eq=False, repr=False)
class Couplings:
    """A network's statistics at initialisation, to first order in 1/width.

    Each coupling has four axes of inputs, in Roberts and Yaida's order. It includes the 1/width,
    so theirs is ours times the last hidden layer's width. `couplings["V"]` is `couplings.V`.

    Attributes:
        nngp, ntk: The kernels at infinite width.
        nngp_shift, ntk_shift: What finite width adds to their means.
    """

    nngp: Annotated[Floats, "rows rows"]
    ntk: Annotated[Floats, "rows rows"]
    nngp_shift: Annotated[Floats, "rows rows"]
    ntk_shift: Annotated[Floats, "rows rows"]
    _estimates: dict[str, tuple[Floats, Floats]]

    V = _tensor("V", "The four-point vertex: the covariance of the kernel's entries 12 and 34.")
    D = _tensor("D", "The covariance of f_1 f_2 with NTK_34, for outputs paired 12 and 34.")
    F = _tensor("F", "The covariance of f_1 f_3 with NTK_24, for outputs paired 12 and 34.")
    A = _tensor("A", "The covariance of NTK_12 with NTK_34, for outputs paired 12 and 34.")
    B = _tensor("B", "The covariance of NTK_13 with NTK_24, for outputs paired 12 and 34.")
    P = _tensor("P", "The mean of dNTK_123 f_4, for outputs paired 14 and 23.")
    Q = _tensor("Q", "The mean of dNTK_123 f_4, for outputs paired 12 and 34.")
    R = _tensor("R", "The mean of the first ddNTK_1234, for outputs paired 12 and 34.")
    S = _tensor("S", "The mean of the second ddNTK_1234, for outputs paired 12 and 34.")
    T = _tensor("T", "The mean of the second ddNTK_1423, for outputs paired 12 and 34.")
    U = _tensor("U", "The mean of the second ddNTK_1342, for outputs paired 12 and 34.")

    @property
    def names(self) -> tuple[str, ...]:
        """The couplings that exist for this activation."""
        return tuple(self._estimates)

    def __getitem__(self, name: str) -> Floats:
        return self._estimate(name)[0]

    def standard_error(self, name: str) -> Annotated[Floats, "rows rows rows rows"]:
        """The sampling error of each entry of a coupling."""
        return self._estimate(name)[1]

    def _estimate(self, name: str) -> tuple[Floats, Floats]:
        if as_choice(name, "coupling", TABLE) not in self._estimates:
            raise OutOfRange(
                f"{name} does not exist for ReLU or any activation with a corner: it averages the "
                "second derivative, which is infinite there. V, D, F, A and B do exist; for the "
                "others use a smooth activation such as gelu."
            )
        return self._estimates[name]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} {np.abs(self[name]).max():.3g}" for name in self.names)
        return f"Couplings of {len(self.nngp)} inputs; largest entries: {sizes}"


@in_float64
def couplings(net: MLP, x: Annotated[ArrayLike, "rows features"], *, seed: int = 0) -> Couplings:
    """The couplings of the output for a few rows `x`; time and memory grow as rows^4.

    Raises:
        OutOfRange: The network has residual connections, or the tensors do not fit in memory.
    """
    net, x, seed = as_mlp(net), as_inputs(x), as_count(seed, "seed", at_least=0)
    require_memory("The table of couplings", len(x), lambda rows: 40 * SCRAMBLES * rows**4)
    prior = response(net, x)
    affordable = _WORK / (net.depth * (len(x) ** 4 + 20_000))
    white = white_points(len(x), 1 << int(np.clip(np.log2(affordable), 10, 15)), seed)
    names = _WITH_A_CORNER if has_corner(net.phi) else TABLE
    totals = {name: np.zeros((SCRAMBLES, *x.shape[:1] * 4)) for name in names}
    for hidden in prior.layers if net.widths else ():
        root = principal_root(hidden.nngp)
        points, weights = widened(white, root)
        values = {"x": derivatives_at(net.phi, root @ points)}
        layer = Layer(Neurons(weights, values, dict.fromkeys("abcd", "x")), {("x", "x"): hidden})
        for name, total in totals.items():
            total += layer.coupling(name, "abcd", "abcd")
    estimates = {name: mean_and_error(total) for name, total in totals.items()}
    return Couplings(prior.nngp, prior.ntk, prior.nngp_shift, prior.ntk_shift, estimates)
