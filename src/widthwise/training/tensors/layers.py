"""Each hidden layer's neurons on the training rows, extended to test rows.

A test row's preactivation is its regression on the training rows' plus independent noise. The
training rows' points never change, so no row's result depends on the other test rows.
"""

from collections.abc import Iterator

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.linalg import principal_root
from widthwise.core.roots import KernelRoot, fresh_root
from widthwise.gaussian.neurons import (
    Neurons,
    white_points,
    widened,
)
from widthwise.networks.derivatives import derivatives_at
from widthwise.networks.mlp import MLP
from widthwise.prior.coupling_table import Layer
from widthwise.prior.response import LayerResponse, Response, diagonal_response, response

_SETS = dict.fromkeys("abed", "train") | {"x": "test", "y": "others"}


class SampledLayers:
    """The layers for the training rows `x` and the rows `x_test`.

    With `joint`, the test rows' noises are correlated as they should be, and the letter y runs
    over all of them. Without, they share one, which is right for any average of a single test row.
    """

    def __init__(
        self,
        net: MLP,
        x: Floats,
        training: Response,
        x_test: Floats,
        points: int,
        seed: int,
        joint: bool = False,
    ) -> None:
        self._phi, self._training, self._joint = net.phi, training, joint
        self.cross, self.diagonal = response(net, x_test, x), diagonal_response(net, x_test)
        self.among = response(net, x_test) if joint else self.diagonal
        white = white_points(1 + len(x), points, seed)
        self._noise, self._white = white[:, :1], white[:, 1:]
        if joint:  # Shuffled, a second Sobol set is independent of the first.
            order = np.random.default_rng(seed).permutation(points)
            further = white_points(len(x_test), points, seed + 1)[..., order]
            self._noise = np.concatenate([self._noise, further], axis=1)
        self._maps = [self._extension(index) for index in range(net.depth)]

    def at(self, rows: slice) -> Iterator[Layer]:
        """The layers, one at a time, with the letter x running over these test rows."""
        for index, (root, regression, noise) in enumerate(self._maps):
            points, weights = widened(self._white, root)
            drawn = slice(None) if self._joint else rows
            z = regression[drawn] @ points + noise[drawn] @ self._noise[:, : noise.shape[1]]
            test = derivatives_at(self._phi, z)
            values = {"train": derivatives_at(self._phi, root @ points), "test": test}
            responses = {
                ("train", "train"): self._training.layers[index],
                ("test", "train"): _rows(self.cross.layers[index], rows),
                ("test",): _rows(self.diagonal.layers[index], rows),
            }
            if self._joint:
                values |= {"test": test[:, :, rows], "others": test}
                responses["others", "train"] = self.cross.layers[index]
                responses["test", "others"] = _rows(self.among.layers[index], rows)
            yield Layer(Neurons(weights, values, _SETS), responses)

    def _extension(self, index: int) -> tuple[Floats, Floats, Floats]:
        """Maps from white noise: to the training rows, and to the test rows in two parts."""
        root = KernelRoot.orthogonal(principal_root(self._training.layers[index].nngp).T)
        known = root.loadings(self.cross.layers[index].nngp.T)
        return root.matrix.T, known.T, fresh_root(known, self.among.layers[index].nngp).T


def _rows(layer: LayerResponse, rows: slice) -> LayerResponse:
    whole = ("width", "variance2")
    return layer._replace(**{k: v[rows] for k, v in layer._asdict().items() if k not in whole})
