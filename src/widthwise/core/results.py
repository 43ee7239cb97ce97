"""The record that every prediction returns, and the base of every fit."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.accuracy import UNKNOWN, Error
from widthwise.core.arrays import Floats, blocks, in_float64
from widthwise.core.checks import as_count, as_rows
from widthwise.core.errors import OutOfRange
from widthwise.core.limits import require_host_memory, require_memory
from widthwise.core.linalg import principal_root
from widthwise.core.quotes import Considered

_ROWS_SHOWN = 8


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Moments of the noise-free output at the test rows.

    Attributes:
        mean, variance: (rows,) or (rows, outputs), as the targets were.
        mean_se, variance_se: Their standard errors; zero where nothing was sampled.
        covariance: (rows, rows) or (rows, outputs, rows, outputs), if it was asked for.
        method: What produced the numbers; "simulated" for real networks.
        expansion_parameter: The size of the finite-width correction.
        error: The fit's estimated distance from real networks, all causes together.
        terms: Named parts that add up to `mean`, where the method has them.
    """

    mean: Annotated[Floats, "test_rows *outputs"]
    variance: Annotated[Floats, "test_rows *outputs"]
    mean_se: Annotated[Floats, "test_rows *outputs"]
    variance_se: Annotated[Floats, "test_rows *outputs"]
    covariance: Annotated[Floats, "test_rows *outputs test_rows *outputs"] | None
    method: str
    expansion_parameter: float
    error: Error = UNKNOWN
    terms: dict[str, Annotated[Floats, "test_rows *outputs"]] = field(default_factory=dict)

    @property
    def std(self) -> Annotated[Floats, "test_rows *outputs"]:
        """The square root of `variance`."""
        return np.sqrt(self.variance)

    def __repr__(self) -> str:
        rows = len(self.mean)
        means, stds = self.mean.reshape(rows, -1), self.std.reshape(rows, -1)
        lines = [
            f"Prediction for {rows:,} rows (method {self.method}, "
            f"error {self.error.mean:.2g} in the mean and {self.error.variance:.2g} in the "
            "variance), as mean ± std:"
        ]
        for row in range(min(rows, _ROWS_SHOWN)):
            cells = (f"{m:>11.5g} ± {s:<9.3g}" for m, s in zip(means[row], stds[row], strict=True))
            lines.append(f"{row:>4}{''.join(cells)}".rstrip())
        if rows > _ROWS_SHOWN:
            lines.append(f"     and {rows - _ROWS_SHOWN:,} more")
        return "\n".join(lines)


class Moments(NamedTuple):
    """What a method computes for one block of test rows.

    Everything but `covariance` broadcasts to (rows, outputs). `covariance` is
    (rows, outputs, rows, outputs), or (rows, rows) if independent outputs share it.
    """

    mean: Floats
    variance: Floats
    covariance: Floats | None = None
    mean_se: Floats | float = 0.0
    variance_se: Floats | float = 0.0
    terms: dict[str, Floats] | None = None


class Fit(ABC):
    """A network that has learned from data. A method supplies `_moments`; `predict` does the rest.

    Attributes:
        method: What produces the predictions; "simulated" for real networks.
        expansion_parameter: The size of the finite-width correction; 0 at infinite width.
        error: The estimated distance from real networks, on probe rows among the training rows.
            It is NaN where a method that was asked for by name cannot know it.
        considered: What each method would have cost and reached, or why it does not apply.
    """

    method: str
    expansion_parameter: float = 0.0
    error: Error = UNKNOWN
    considered: Considered = Considered()

    def __init__(self, x: Floats, y: Floats) -> None:
        """Note the shapes of the checked training data, with `y` in the user's form."""
        self._rows, self._row_shape = len(x), x.shape[1:]
        self._output_shape = y.shape[1:]
        self._outputs = y[0].size
        # Test rows go in blocks that are large enough to keep all cores busy.
        self._block_rows = min(max(2**22 // self._rows, 2048), 2**15)

    @abstractmethod
    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        """The moments at checked test rows. No row's mean or variance may depend on the others."""

    def on_the_way(self, x: Floats) -> Iterator[tuple[slice, list[Moments]]]:
        """For sums over checked rows: each block's moments wherever training was stopped."""
        return (
            (rows, self._moments_on_the_way(x[rows])) for rows in blocks(len(x), self._block_rows)
        )

    def _moments_on_the_way(self, x_test: Floats) -> list[Moments]:
        return [self._moments(x_test, False)]

    @in_float64
    def predict(
        self, x_test: Annotated[ArrayLike, "test_rows *features"], *, covariance: bool = False
    ) -> Prediction:
        """Predict at the rows of `x_test`; `covariance=True` adds the covariance between them."""
        x_test = self._test_rows(x_test)
        rows = len(x_test)
        if covariance:
            require_memory("The covariance", rows, self._covariance_floats, "test rows")
        columns: dict[str, Floats] = {}
        for block in blocks(rows, rows if covariance else self._block_rows):
            moments = self._moments(x_test[block], covariance)
            named = {name: getattr(moments, name) for name in _PER_ROW} | (moments.terms or {})
            for name, values in named.items():
                columns.setdefault(name, np.empty((rows, self._outputs)))[block] = values
        shaped = {name: a.reshape(rows, *self._output_shape) for name, a in columns.items()}
        mean, variance, mean_se, variance_se = (shaped.pop(name) for name in _PER_ROW)
        self._require_meaningful(mean, variance)
        joint = self._joint(moments.covariance, variance) if covariance else None
        return Prediction(
            mean,
            variance,
            mean_se,
            variance_se,
            joint,
            self.method,
            self.expansion_parameter,
            self.error,
            shaped,
        )

    @in_float64
    def sample(
        self, x_test: Annotated[ArrayLike, "test_rows *features"], draws: int = 20, *, seed: int = 0
    ) -> Annotated[Floats, "draws test_rows *outputs"]:
        """Outputs of single networks at the rows of `x_test`, as (draws, *mean.shape).

        They are real networks' where the fit holds enough, and otherwise Gaussian with the
        predicted mean and covariance.
        """
        x_test, draws = self._test_rows(x_test), as_count(draws, "draws")
        rng = np.random.default_rng(as_count(seed, "seed", at_least=0))
        cells = len(x_test) * self._outputs
        require_host_memory("Sampling", draws, lambda count: 3 * count * cells, "draws")
        return self._draws(x_test, draws, rng).reshape(draws, len(x_test), *self._output_shape)

    def _test_rows(self, x_test: ArrayLike) -> Floats:
        return as_rows(x_test, "x_test", self._row_shape)

    def _draws(self, x_test: Floats, draws: int, rng: np.random.Generator) -> Floats:
        """Draws at checked rows, in any shape that has the rows before the outputs."""
        prediction = self.predict(x_test, covariance=True)
        assert prediction.covariance is not None
        root = principal_root(prediction.covariance.reshape(prediction.mean.size, -1))
        return prediction.mean.ravel() + rng.standard_normal((draws, root.shape[1])) @ root.T

    def _covariance_floats(self, rows: int) -> float:
        return (4 * self._outputs**2 + 1) * rows**2 + 3 * rows * self._rows

    def _joint(self, covariance: Floats | None, variance: Floats) -> Floats:
        """The covariance in the user's form, with exactly `variance` on its diagonal."""
        assert covariance is not None
        whole = np.kron(covariance, np.eye(self._outputs)) if covariance.ndim == 2 else covariance
        square = np.asarray(whole, np.float64).reshape(variance.size, variance.size)
        square = (square + square.T) / 2
        np.fill_diagonal(square, variance.ravel())
        return square.reshape(variance.shape * 2)

    def _require_meaningful(self, mean: Floats, variance: Floats) -> None:
        if not (finite := np.isfinite(mean) & np.isfinite(variance)).all():
            raise OutOfRange(
                f"The prediction overflows at test row {np.argwhere(~finite)[0, 0]}: "
                "rescale the inputs or the targets."
            )
        if (negative := variance < 0).any():
            raise OutOfRange(
                f'Method "{self.method}" gives a negative variance at test row '
                f"{np.argwhere(negative)[0, 0]}, so the correction is too large for it: "
                'use a wider network, or method="auto".'
            )

    def __getstate__(self) -> dict[str, Any]:
        """An executor does not pickle, and a fit can do without its own."""
        return {name: None if name == "_executor" else each for name, each in vars(self).items()}

    def _summary(self) -> dict[str, str]:
        """What `repr` shows; subclasses add their own figures."""
        return {
            "method": repr(self.method),
            "rows": str(self._rows),
            "outputs": str(self._outputs),
            "error": f"({self.error.mean:.2g}, {self.error.variance:.2g})",
            "expansion_parameter": f"{self.expansion_parameter:.2g}",
        }

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value}" for name, value in self._summary().items())
        return f"{type(self).__name__}({figures})"


class Posterior(Fit):
    """A network's Bayesian posterior, whichever method made it.

    Attributes:
        log_evidence: The log density of the targets under the prior, with every constant. Real
            networks measure it on first use, which takes a while.
        log_evidence_se: Its standard error; zero where nothing was sampled.
    """

    log_evidence: float
    log_evidence_se: float = 0.0


_PER_ROW = ("mean", "variance", "mean_se", "variance_se")
