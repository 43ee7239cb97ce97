"""One network: its NTK and differentials, and where training takes it."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Self

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widthwise import simulate
from widthwise.core.arrays import Floats, in_float64
from widthwise.core.checks import as_any_rows, as_choice, as_targets
from widthwise.core.errors import InvalidInput, WidthwiseError
from widthwise.core.limits import require_memory
from widthwise.models.empirical import empirical_ntk
from widthwise.models.function import FunctionModel
from widthwise.networks.algorithms import Algorithm, as_algorithm
from widthwise.networks.network import Network
from widthwise.routes.choice import answer
from widthwise.routes.route import BUDGET, Route, as_demand
from widthwise.training.projectors import require_smooth
from widthwise.training.single import jets, series
from widthwise.training.single.fit import SingleFit
from widthwise.training.single.problem import SingleProblem
from widthwise.training.single.routes import METHODS, FormulaRoute, Judge, SimulatedRoute

_ROWS_COMPARED = 4
_SAME = 1e-4  # of the outputs' size: loose enough for a model that computes in float32


class SingleNetwork:
    """Any JAX function `apply(params, x)`, at its initial `params`, in float64.

    `apply` maps a batch of rows to (rows,) or (rows, outputs), each row on its own. In the tensors
    below, every leg has that shape. Training is plain gradient descent on the real arrays in
    `params`, which may be any pytree, such as a Flax parameter dictionary or an Equinox module.
    """

    _drawn: simulate.RealNetwork | None = None

    def __init__(self, apply: Callable[[Any, Array], Array], params: Any) -> None:
        if not callable(apply):
            raise InvalidInput(f"apply must be a function of (params, x), not {apply!r}.")
        self._hold(*FunctionModel.of(apply, params))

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
        network._hold(real.model, real.weights)
        return network

    @in_float64
    def __call__(
        self, x: Annotated[ArrayLike, "rows *features"]
    ) -> Annotated[Floats, "rows *outputs"]:
        """The outputs at initialisation."""
        x = self._as_rows(x)
        return np.array(jets.outputs_in_tiles(self._start, x), np.float64).reshape(self._leg(x))

    @in_float64
    def ntk(
        self,
        x: Annotated[ArrayLike, "rows *features"],
        x2: Annotated[ArrayLike, "rows2 *features"] | None = None,
        *,
        trace: bool = False,
    ) -> Annotated[Floats, "rows *outputs rows2 *outputs"]:
        """g_1 . g_2, with g an output's gradient in the parameters, between `x` and `x2` or `x`.

        Args:
            trace: Average the outputs' own blocks, for a (rows, rows2) matrix.
        """
        x = self._as_rows(x)
        x2 = None if x2 is None else self._as_rows(x2, "x2", x.shape[1:])
        leg = self._leg(x)
        kernel = empirical_ntk(*self._start, x, x2, math.prod(leg[1:]), bool(trace))
        return kernel if trace else kernel.reshape(*leg, -1, *leg[1:])

    @in_float64
    def dntk(
        self, x: Annotated[ArrayLike, "rows *features"]
    ) -> Annotated[Floats, "rows *outputs rows *outputs rows *outputs"]:
        """h_1(g_2, g_3), with h the Hessian of an output in the parameters."""
        x, g = self._gradients(x, stored=1, legs=3)
        return np.array(jets.dntk(self._start, x, g)).reshape(self._leg(x) * 3)

    @in_float64
    def ddntks(
        self, x: Annotated[ArrayLike, "rows *features"]
    ) -> Annotated[
        tuple[Floats, Floats], "rows *outputs rows *outputs rows *outputs rows *outputs"
    ]:
        """t_1(g_2, g_3, g_4) and (h_1 g_3) . (h_2 g_4), with t the third derivative."""
        x, g = self._gradients(x, stored=2, legs=4)
        first, second = jets.ddntks(self._start, x, g)
        return np.array(first).reshape(self._leg(x) * 4), np.array(second).reshape(self._leg(x) * 4)

    @in_float64
    def trained(
        self,
        x: Annotated[ArrayLike, "rows *features"],
        y: Annotated[ArrayLike, "rows *outputs"],
        algorithm: Algorithm | None = None,
        method: str = "auto",
        *,
        tolerance: float | None = None,
        budget: float = BUDGET,
    ) -> SingleFit:
        """This network after `algorithm` (by default, gradient flow to convergence) on `y`.

        Args:
            method: "linear" freezes its NTK, "first-order" adds the dNTK and the ddNTKs, and
                "simulated" really trains it. "auto" takes a formula that soon meets the tolerance,
                and otherwise trains.
            tolerance: The error wanted, as a share of how far training moves the outputs. Left out
                it is 0.1, and gives way up to 0.25 rather than refuse.
            budget: The nominal core-seconds that really training may take; 0 forbids it.

        Raises:
            OutOfRange: No method meets the tolerance within the budget, or descent diverges.
        """
        method, demand = as_choice(method, "method", METHODS), as_demand(tolerance, budget)
        problem = self._problem(x, y, algorithm)
        judge = Judge(problem)
        routes: list[Route[SingleFit]] = [
            FormulaRoute("first-order", judge, demand, self._require_smooth),
            FormulaRoute("linear", judge, demand, lambda: None),
            SimulatedRoute(problem, demand),
        ]
        return answer(method, routes, demand)

    @in_float64
    def _hold(self, model: Any, parameters: Any) -> None:
        self._start = jets.Start(model, jax.device_put(parameters))
        self._output_shapes: dict[tuple[int, ...], tuple[int, ...]] = {}
        self._separate: set[tuple[int, ...]] = set()

    def _problem(self, x: ArrayLike, y: ArrayLike, algorithm: Algorithm | None) -> SingleProblem:
        x = self._as_rows(x)
        y = as_targets(y, len(x))
        if y.size != math.prod(leg := self._leg(x)):
            raise InvalidInput(f"y has the shape {y.shape}, but the outputs have {leg}.")
        return SingleProblem(self._start, x, y, as_algorithm(algorithm), self._as_rows)

    def _require_smooth(self) -> None:
        for phi in self._drawn.net.activations if self._drawn else ():
            require_smooth(phi)

    def _as_rows(self, x: Any, name: str = "x", shape: tuple[int, ...] | None = None) -> Floats:
        """Checked rows, which the network takes, each on its own."""
        x = as_any_rows(x, name, self._drawn.shape if self._drawn else shape)
        self._leg(x)
        if not self._drawn and x.shape[1:] not in self._separate and (x != x[0]).any():
            different = np.argmax((x != x[0]).reshape(len(x), -1).any(axis=1))
            self._require_separate(x[[0, different, *range(1, len(x))][:_ROWS_COMPARED]])
            self._separate.add(x.shape[1:])
        return x

    def _together(self, x: Floats) -> Floats:
        """The outputs of these rows as one batch."""
        return jets.outputs_in_tiles(self._start, x)

    def _require_separate(self, x: Floats) -> None:
        alone = np.concatenate([jets.outputs_in_tiles(self._start, row[None]) for row in x])
        together = self._together(x)
        if together.size != alone.size or (
            np.abs(together.reshape(alone.shape) - alone).max() > _SAME * np.abs(alone).max()
        ):
            raise InvalidInput(
                "A row's output depends on the other rows of its batch, as under batch norm in "
                "training mode: the model must treat each row on its own."
            )

    def _leg(self, x: Floats) -> tuple[int, ...]:
        """The shape of the outputs."""
        if x.shape[1:] not in self._output_shapes:
            self._output_shapes[x.shape[1:]] = self._output_shape(x)
        return len(x), *self._output_shapes[x.shape[1:]]

    def _output_shape(self, x: Floats) -> tuple[int, ...]:
        # An odd number of rows, so that no other axis is taken for them.
        rows = jax.ShapeDtypeStruct((13, *x.shape[1:]), x.dtype)
        try:
            result = jax.eval_shape(self._start.model.apply, self._start.parameters, rows)
        except WidthwiseError:
            raise
        except Exception as error:  # Flax has errors of its own
            reason = str(error).partition("\n")[0]
            raise InvalidInput(
                f"apply(params, x) fails for x of shape {x.shape}: {reason}"
            ) from error
        shape = getattr(result, "shape", None)
        if shape is None or len(shape) not in (1, 2) or shape[0] != rows.shape[0]:
            found = result if shape is None else f"{shape} for {rows.shape[0]} rows"
            raise InvalidInput(f"The model must return (rows,) or (rows, outputs), not {found}.")
        return () if self._drawn and shape[1] == 1 else shape[1:]

    def _gradients(self, x: ArrayLike, stored: int, legs: int) -> tuple[Floats, Array]:
        """The rows and g, if `stored` legs of gradients and a tensor of so many `legs` fit."""
        x = self._as_rows(x)
        size, outputs = self._start.size, math.prod(self._leg(x)[1:])
        require_memory(
            "Differentiating this network",
            len(x),
            lambda n: 4 * (size * (n * outputs) ** stored + (n * outputs) ** legs),
        )
        return x, jets.gradients(self._start, x)


@in_float64
def formula_and_frozen(
    network: SingleNetwork, x: Floats, y: Floats, algorithm: Algorithm, x_test: Floats
) -> Floats:
    """The flat "first-order" and "linear" predictions, without the cost of stating their errors."""
    terms = series.first_order(network._problem(x, y, algorithm)).terms(x_test)
    return np.array([terms.sum(0).ravel(), terms[:2].sum(0).ravel()])
