"""One network: its NTK and differentials, and the end of its training, found without training."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widthwise import simulate
from widthwise.core.arrays import Floats, in_float64
from widthwise.core.checks import as_inputs, as_targets
from widthwise.core.errors import InvalidInput, OutOfRange
from widthwise.core.limits import require_memory
from widthwise.core.results import Fit, Moments, Prediction
from widthwise.models.function import FunctionModel
from widthwise.models.tangent import tangent_kernel
from widthwise.networks.algorithms import Algorithm
from widthwise.networks.network import Network
from widthwise.training.projectors import moving_modes, projectors, require_smooth
from widthwise.training.single import jets

TERMS = ("initial", "NTK", "dNTK", "ddNTK-I", "ddNTK-II")


class SingleNetwork:
    """Any smooth JAX function `apply(params, x)`, at its initial `params`, in float64.

    `apply` maps a batch of rows to (rows,) or (rows, outputs), each row on its own. In the tensors
    below, every leg has that shape. Training is plain gradient descent on the real arrays in
    `params`, which may be any pytree, such as a Flax parameter dictionary or an Equinox module.
    """

    _drawn: simulate.RealNetwork | None = None

    def __init__(self, apply: Callable[[Any, Array], Array], params: Any) -> None:
        if not callable(apply):
            raise InvalidInput(f"apply must be a function of (params, x), not {apply!r}.")
        self._start = jets.Start(*FunctionModel.of(apply, params))

    @classmethod
    def draw(
        cls,
        net: Network,
        features: int | tuple[int, ...],
        outputs: int | None = None,
        *,
        seed: int = 0,
    ) -> Self:
        """The network that `simulate.network` draws from the same arguments."""
        network = cls.__new__(cls)
        network._drawn = real = simulate.network(net, features, outputs, seed=seed)
        network._start = jets.Start(real.model, real.weights)
        return network

    @in_float64
    def __call__(self, x: ArrayLike) -> Floats:
        """The outputs at initialisation."""
        start, x, leg = self._checked(x)
        return np.array(_outputs(start, x), np.float64).reshape(leg)

    @in_float64
    def ntk(self, x: ArrayLike) -> Floats:
        """g_1 . g_2, with g the gradient of an output in the parameters."""
        start, x, leg = self._checked(x, stored=1)
        return np.array(_ntk(start, x)).reshape(leg * 2)

    @in_float64
    def dntk(self, x: ArrayLike) -> Floats:
        """h_1(g_2, g_3), with h the Hessian of an output in the parameters."""
        start, x, leg = self._checked(x, stored=1, legs=3)
        return np.array(jets.dntk(start, x, jets.gradients(start, x)[1])).reshape(leg * 3)

    @in_float64
    def ddntks(self, x: ArrayLike) -> tuple[Floats, Floats]:
        """t_1(g_2, g_3, g_4) and (h_1 g_3) . (h_2 g_4), with t the third derivative."""
        start, x, leg = self._checked(x, stored=2, legs=4)
        first, second = jets.ddntks(start, x, jets.gradients(start, x)[1])
        return np.array(first).reshape(leg * 4), np.array(second).reshape(leg * 4)

    def trained(
        self, x: ArrayLike, y: ArrayLike, algorithm: Algorithm | None = None
    ) -> "SingleFit":
        """This network once `algorithm` (by default, gradient flow) has fitted `y`.

        The error is of order 1/width^2. The cost is (rows outputs)^2 passes through the network.

        Raises:
            OutOfRange: The step would diverge, or the algorithm stops before it has converged.
        """
        for phi in self._drawn.net.activations if self._drawn else ():
            require_smooth(phi)
        return SingleFit(self, x, y, algorithm)

    def _checked(
        self, x: ArrayLike, stored: int = 0, legs: int = 2
    ) -> tuple[jets.Start, Floats, tuple[int, ...]]:
        """The network, the rows and the outputs' shape, if `stored` legs of gradients fit."""
        start, x = self._start, _as_rows(x, "x")
        try:
            result = jax.eval_shape(start.model.apply, start.parameters, x)
        except (TypeError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise InvalidInput(
                f"apply(params, x) fails for x of shape {x.shape}: {reason}"
            ) from error
        shape = getattr(result, "shape", None)
        if shape is None or len(shape) not in (1, 2) or shape[0] != len(x):
            raise InvalidInput(
                f"apply must return (rows,) or (rows, outputs), not {shape or result}."
            )
        if stored:
            outputs = math.prod(shape[1:])
            require_memory(
                "Differentiating this network",
                len(x),
                lambda n: 4 * (start.size * (n * outputs) ** stored + (n * outputs) ** legs),
            )
        return start, x, shape[:1] if self._drawn and shape[1] == 1 else shape


class SingleFit(Fit):
    """One trained network. Its prediction has no variance, and its terms are the `TERMS`.

    `expansion_parameter` is the size of the dNTK and ddNTK terms on the training rows, before the
    NTK makes up for them, over that of the initial residual.
    """

    method = "first-order"

    @in_float64
    def __init__(
        self, network: SingleNetwork, x: ArrayLike, y: ArrayLike, algorithm: Algorithm | None
    ) -> None:
        start, x, shape = network._checked(x, stored=1, legs=3)
        y = as_targets(y, len(x))
        if y.size != math.prod(shape):
            raise InvalidInput(f"y has the shape {y.shape}, but the outputs have {shape}.")
        super().__init__(x.reshape(len(x), -1), y)
        self._network, self._given_shape = network, list(x.shape[1:])
        initial, g = map(np.asarray, jets.gradients(start, x))
        if not (np.isfinite(initial).all() and np.isfinite(g).all()):
            raise OutOfRange("The network's outputs or gradients are not finite on the rows of x.")
        eigenvalues, vectors = moving_modes(g @ g.T, np.ones(len(g)))
        g, d = vectors.T @ g, vectors.T @ (y.ravel() - initial)
        moves = np.asarray(
            jets.moves(start, x, vectors.T, g, d, projectors(eigenvalues, algorithm))
        )
        first = (d / eigenvalues) @ g
        self._linear, self._curved = np.vstack([first, moves]), (first, moves[0])
        # The NTK takes back, by a further move, whatever the later terms add on the training rows.
        excess = self._terms(x)[2:] @ vectors
        self._linear[1:] -= (excess / eigenvalues) @ g
        self.expansion_parameter = float(np.linalg.norm(excess) / (np.linalg.norm(d) or 1.0))

    def predict(self, x_test: ArrayLike, *, covariance: bool = False) -> Prediction:
        """Predict at rows shaped as the training rows were."""
        rows = _as_rows(x_test, "x_test")
        return super().predict(rows.reshape(len(rows), -1), covariance=covariance)

    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        rows = len(x_test)
        terms = self._terms(x_test.reshape(rows, *self._given_shape)).reshape(len(TERMS), rows, -1)
        joint = np.zeros((rows, rows)) if covariance else None
        return Moments(terms.sum(0), np.zeros(1), joint, terms=dict(zip(TERMS, terms, strict=True)))

    def _terms(self, x: Floats) -> Floats:
        return np.asarray(jets.terms(self._network._start, x, self._linear, *self._curved))


def _as_rows(x: Any, name: str) -> Floats:
    """Checked inputs whose rows may have any shape, as images do."""
    shape: tuple[int, ...] = getattr(x, "shape", ())
    if len(shape) <= 2:
        return as_inputs(x, name)
    return as_inputs(np.reshape(x, (shape[0], math.prod(shape[1:]))), name).reshape(shape)


@jax.jit
def _outputs(start: jets.Start, x: Array) -> Array:
    return start.model(start.parameters, x)


@jax.jit
def _ntk(start: jets.Start, x: Array) -> Array:
    jacobian = start.model.tangent(start.parameters, x)
    return tangent_kernel(jacobian, jacobian)
