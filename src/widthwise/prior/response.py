"""How one neuron of each hidden layer moves the output's kernels, and how their means shift.

At first order in 1/width the layers add up, each as if it were the only finite one. Every entry
here depends on its own two inputs alone, and nothing is sampled.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats, blocks, in_float64
from widthwise.core.errors import OutOfRange
from widthwise.core.limits import require_memory
from widthwise.gaussian.numerical import require_higher_averages
from widthwise.gaussian.tables import pair_averages
from widthwise.networks.mlp import MLP
from widthwise.prior.kernels import layer_kernels
from widthwise.prior.layer_map import Fluctuation, LayerMap, Pairs, Vector, dot

_SKIPPED = np.empty(0)
_BLOCK_ROWS = 128


class LayerResponse(NamedTuple):
    """A neuron with s = phi(z), z ~ Normal(0, `nngp`), adds 1 / `width` times

        phi_ab = chi s_a s_b + alpha s_a^2 + alpha2 s_b^2
        psi_ab = chi ntk s'_a s'_b + xi s_a s_b + eta s_a^2 + eta2 s_b^2

    to the output's kernel and NTK. The coefficients include the weight variance, the learning rates
    and the output scale. `variance` and `variance2` are the diagonals of `nngp` for a and for b.
    """

    width: float
    variance: Floats
    variance2: Floats
    nngp: Floats
    chi: Floats
    alpha: Floats
    alpha2: Floats
    mean_phi: Floats
    ntk: Floats = _SKIPPED
    xi: Floats = _SKIPPED
    eta: Floats = _SKIPPED
    eta2: Floats = _SKIPPED
    mean_psi: Floats = _SKIPPED


class Response(NamedTuple):
    """Each hidden layer's response, the output's kernels, and the 1/width shifts of their means."""

    layers: list[LayerResponse]
    nngp: Floats
    nngp_shift: Floats
    ntk: Floats = _SKIPPED
    ntk_shift: Floats = _SKIPPED


@in_float64
def response(net: MLP, x: Floats, x2: Floats | None = None, *, ntk: bool = True) -> Response:
    """The response for each row of `x` against each of `x2`. Without `ntk`, its parts are empty."""
    require_plain_layers(net)
    floats = (12 if ntk else 7) * (net.depth + 1)
    if x2 is None:
        require_memory("The 1/width correction", len(x), lambda rows: floats * rows**2)
    else:
        require_memory("The 1/width correction", len(x), lambda rows: floats * rows * len(x2))
    kernels = layer_kernels(net, x, x2)
    shape = kernels[0].nngp.shape
    matrices = np.empty((net.depth, 2 if ntk else 1, 4, *shape))
    shifts = np.empty((2 if ntk else 1, *shape))
    for rows in blocks(shape[0], _BLOCK_ROWS):
        columns = slice(rows.start if x2 is None else 0, None)
        part = rows, columns
        pairs = [
            Pairs(k.variance[rows], k.nngp[part], k.variance2[columns], k.ntk[part])
            for k in kernels[:-1]
        ]
        _fill(net, pairs, matrices[..., *part], shifts[:, *part])
        if x2 is None:  # the mirror image, in which each row's own coefficient is the other's
            later = slice(rows.stop, None)
            matrices[..., later, rows] = matrices[..., rows, later][:, :, [0, 2, 1, 3]].mT
            shifts[:, later, rows] = shifts[:, rows, later].mT
    pairs = [Pairs(k.variance, k.nngp, k.variance2, k.ntk) for k in kernels]
    return _collect(net, pairs, matrices, shifts)


@in_float64
def diagonal_response(net: MLP, x: Floats, *, ntk: bool = True) -> Response:
    """The diagonal of `response(net, x)`, as vectors."""
    require_plain_layers(net)
    variance = np.mean(x**2, axis=1)
    tangent = net.bias_rate + net.weight_rate * variance
    variance = net.bias_variance + net.weight_variance * variance
    pairs = [Pairs(variance, variance, variance, tangent)]
    for _ in range(net.depth):
        mean = pair_averages(net.phi, [(0, 0), (1, 1)], variance, variance, variance)
        tangent = net.weight_variance * mean[1, 1] * tangent
        tangent += net.bias_rate + net.weight_rate * mean[0, 0]
        variance = net.bias_variance + net.weight_variance * mean[0, 0]
        pairs.append(Pairs(variance, variance, variance, tangent))
    matrices = np.empty((net.depth, 2 if ntk else 1, 4, len(x)))
    shifts = np.empty((2 if ntk else 1, len(x)))
    _fill(net, pairs[:-1], matrices, shifts)
    return _collect(net, pairs, matrices, shifts)


def require_plain_layers(net: MLP) -> None:
    """Refuse most kinks, and residual connections, which tie neurons across layers."""
    require_higher_averages(net.phi)
    if net.residual and net.depth > 1:
        raise OutOfRange(
            "The 1/width formulas need independent layers, which residual connections are not: "
            "real networks are needed."
        )


def _collect(net: MLP, pairs: list[Pairs], matrices: Floats, shifts: Floats) -> Response:
    layers = []
    for width, v, (phi, *psi) in zip(_widths(net), pairs, matrices, strict=False):
        tangent = (v.ntk, *psi[0]) if psi else ()
        layers.append(LayerResponse(width, v.var_a, v.var_b, v.cov, *phi, *tangent))
    scale, output = net.output_scale**2, pairs[-1]
    tangent = (scale * output.ntk, shifts[1]) if len(shifts) > 1 else ()
    return Response(layers, scale * output.cov, shifts[0], *tangent)


def _widths(net: MLP) -> Sequence[float]:
    return net.widths or (math.inf,) * net.depth


def _fill(net: MLP, pairs: list[Pairs], matrices: Floats, shifts: Floats) -> None:
    """Write the shifts by a forward pass, and each layer's coefficients by a backward one."""
    scale, ntk = net.output_scale**2, len(shifts) > 1
    maps = [LayerMap(net, v, ntk) for v in pairs]
    mean: Vector = [0.0] * (4 if ntk else 3)
    fluctuation = None
    for layer, following, width in zip(maps, maps[1:], _widths(net), strict=False):
        fluctuation = Fluctuation(mean, *layer.covariances(fluctuation, width))
        mean = following.shift(fluctuation)
    for shift, entry in zip(shifts, mean[1::2], strict=True):
        shift[:] = scale * entry
    # The gradients of the output's K_ab and of its H_ab in the last v.
    gradients: list[Vector] = [[0.0, scale, 0.0], [0.0, 0.0, 0.0, scale]]
    for gradient, outs in zip(gradients, matrices.swapaxes(0, 1), strict=False):
        for layer, (cross, own, own2, average) in zip(maps[::-1], outs[::-1], strict=True):
            own[:], cross[:], own2[:] = (net.weight_variance * entry for entry in gradient[:3])
            cross += net.weight_rate * sum(gradient[3:])
            average[:] = dot(gradient, layer.mean_share)
            if layer is not maps[0]:
                gradient = layer.pull(gradient)
