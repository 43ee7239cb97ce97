"""Find the rows that a network cannot carry, and name the layer where they fail.

A row's kernels with itself bound all its entries, so only those are read.
"""

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.errors import OutOfRange
from widthwise.networks.activations import Cubic, has_closed_form
from widthwise.networks.layers import Activate
from widthwise.networks.mlp import MLP
from widthwise.networks.network import Network
from widthwise.networks.wiring import listing
from widthwise.prior.rules import takes_notes

_LARGEST = 1e300
# Past this much more variance than a linear network would have, the cubic term has taken over.
_BLOW_UP = 1e4


def refuse_trouble(
    net: Network, shape: tuple[int, ...], peaks: Floats, first_row: int, name: str
) -> None:
    """`peaks` is (checkpoints, 2, rows): before each layer that takes notes, then at the output."""
    bad = ~(peaks < _LARGEST / max(net.output_scale, 1.0) ** 2).all(axis=1)
    if (
        shaped := isinstance(net, MLP)
        and isinstance(net.phi, Cubic)
        and net.parameterization == "ntk"
    ):
        linear_growth = net.weight_variance ** np.arange(net.depth + 1.0)[:, None]
        bad |= peaks[:, 0] / _BLOW_UP > peaks[0, 0] * linear_growth
    if not bad.any():
        return
    point, row = np.argwhere(bad)[0]
    where = f"Row {first_row + row} of {name}"
    if shaped:
        raise OutOfRange(
            f"{where} blows up inside the shaped network, by layer {point} of {len(peaks) - 1}: "
            "scale the inputs down, or bring psi closer to 0."
        )
    places, numerical = _checkpoints(net, shape)
    suspects = [index for index in numerical if index < point]
    if suspects and np.isnan(peaks[point, :, row]).any():
        raise OutOfRange(
            f"{where} reaches a preactivation variance of {peaks[suspects[-1], 0, row]:.3g} "
            f"{places[suspects[-1]]}, where this activation is too steep or not smooth enough to "
            "average to 1e-8: scale the inputs down, or use one with a closed form, "
            "such as tanh or gelu."
        )
    raise OutOfRange(
        f"{where} overflows {places[point]}: "
        "use smaller inputs, a smaller weight_variance or fewer layers."
    )


def _checkpoints(net: Network, shape: tuple[int, ...]) -> tuple[list[str], list[int]]:
    """Where each checkpoint is, and which stand before an activation without closed form."""
    if isinstance(net, MLP):
        own = range(0 if has_closed_form(net.phi) else net.depth)
        return [f"in layer {layer + 1}" for layer in range(net.depth + 1)], list(own)
    met = [
        (place, each.layer) for place, each in listing(net.wiring(shape)) if takes_notes(each.layer)
    ]
    numerical = [
        index
        for index, (_, layer) in enumerate(met)
        if isinstance(layer, Activate) and not has_closed_form(layer.phi)
    ]
    return [*(f"on its way into {place}" for place, _ in met), "by the readout"], numerical
