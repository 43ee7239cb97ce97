"""The third and fourth cumulants of a trained network's output, from the tensors of couplings.

At infinite width the output is its mean plus u = c f(0), in the notation of `terms`. Weighting
networks by exp(t u) moves the mean of the residual d from y to y - t k, with k = Cov(f(0), u). So
at order 1/width the cumulant generating function gains, beyond the square of t,

    t^4 <u u u u> / 24 + t^3 <u u cDH> Hi d / 2 + t^2 <(cDH Hi d)^2> / 2
        + t^2 <u (the dNTK's terms)> + t <the ddNTKs' terms>

Every term has four legs, each either c or d. Its t^3 holds one y, and its t^4 none. Outputs come
in pairs, so all four are the same one, and a correlator is the sum of its three parts.
"""

import itertools
from collections.abc import Iterable

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.prior.coupling_table import CORRELATORS, Layer
from widthwise.training.frozen import Modes
from widthwise.training.projectors import Projectors
from widthwise.training.tensors.terms import DDNTK, DNTK

_TRAINING = "abed"


def higher_cumulants(
    layers: Iterable[Layer], modes: Modes, z: Projectors, weights: Floats, k: Floats
) -> Floats:
    """Both cumulants as (scrambles, 2, test rows, outputs); `weights` and `k` are (rows, modes)."""
    terms = {
        ("f f f f", "xxxx"): np.array(1 / 24),
        ("f f NTK", "xxxa"): 0.5 / modes.rates,
        ("NTK NTK", "xaxb"): z.B,
    }
    for name, (correlator, legs) in DNTK.items():
        terms[correlator, legs.replace("e", "x")] = getattr(z, name)
    terms |= {request: getattr(z, name) for name, request in DDNTK.items()}

    tensors = dict.fromkeys(terms, np.zeros(()))
    regression = weights @ modes.vectors.T
    for layer, request in ((layer, request) for layer in layers for request in terms):
        tensors[request] = tensors[request] + _with_covector(layer, *request, regression)

    slope = quartic = np.zeros(())
    for tensor, projector in zip(tensors.values(), terms.values(), strict=True):
        for _ in range(projector.ndim):  # each turn takes one leg to the modes, and to the back
            tensor = np.tensordot(tensor, modes.vectors, (2, 0))
        tensor, legs = tensor * projector, _TRAINING[: projector.ndim]
        quartic = quartic + _contracted(tensor, legs, legs, -k)
        for leg in legs:
            slope = slope + _contracted(tensor, legs, legs.replace(leg, ""), -k)
    third = 6 * slope @ modes.targets.T
    return np.stack(np.broadcast_arrays(third, 24 * quartic[..., None]), axis=1)


def _with_covector(layer: Layer, correlator: str, legs: str, regression: Floats) -> Floats:
    """A layer's correlator as (scrambles, x, *other legs), with c on each leg that is named x.

    c is the test row less its regression, so such a leg is either x or a spare training letter.
    """
    kept = "".join(letter for letter in _TRAINING if letter in legs)
    spare = iter(_TRAINING[len(kept) :])
    total = np.zeros(())
    for choice in itertools.product(*(leg + next(spare) if leg == "x" else leg for leg in legs)):
        rename = str.maketrans("1234", "".join(choice))
        axes = "".join(letter for letter in _TRAINING if letter in choice)
        tensor = sum(
            layer.coupling(entry[0], entry[2:].translate(rename), "x" + axes)
            for entry in CORRELATORS[correlator]
        )
        total = total + _contracted(np.asarray(tensor), axes, axes[len(kept) :], -regression)
    return total


def _contracted(tensor: Floats, axes: str, legs: str, vectors: Floats) -> Floats:
    """`tensor` (scrambles, x or 1, *axes), with each row's own vector on these of its legs."""
    for leg in legs:
        moved = np.moveaxis(tensor, 2 + axes.index(leg), -1)
        product = moved.reshape(*moved.shape[:2], -1, moved.shape[-1]) @ vectors[..., None]
        tensor = product.reshape(*product.shape[:2], *moved.shape[2:-1])
        axes = axes.replace(leg, "")
    return tensor
