"""The algorithm projectors: all that the end of training remembers of how it was reached.

They are diagonal in the eigenvectors a, b, e of the training NTK. With d = y - f(0), and the test
leg x less its regression on the training rows, training adds to the kernel prediction

    (A dH_a;xb + B dH_x;ab) d_a d_b
        + (IA I_a;xbe + IB I_x;abe + IIA II_ab;xe + IIB II_xa;be) d_a d_b d_e

where dH is the dNTK, and I and II are the ddNTKs. Roberts and Yaida expand in -d, so their
three-index projectors have the opposite sign.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_targets
from widthwise.core.errors import InvalidInput, OutOfRange
from widthwise.core.repeats import counted_modes
from widthwise.networks.activations import Activation, is_smooth
from widthwise.networks.algorithms import (
    Algorithm,
    DirectOptimization,
    GradientDescent,
    GradientFlow,
    as_algorithm,
)
from widthwise.training.frozen import require_stable

_CONVERGED = 1e-4


class Projectors(NamedTuple):
    """Z_A and Z_B over two eigenvectors, and Z_IA, Z_IB, Z_IIA and Z_IIB over three."""

    A: Annotated[Floats, "modes modes"]
    B: Annotated[Floats, "modes modes"]
    IA: Annotated[Floats, "modes modes modes"]
    IB: Annotated[Floats, "modes modes modes"]
    IIA: Annotated[Floats, "modes modes modes"]
    IIB: Annotated[Floats, "modes modes modes"]


def projectors(
    eigenvalues: Annotated[ArrayLike, "modes"], algorithm: Algorithm | None = None
) -> Projectors:
    """The projectors for the positive eigenvalues of a training NTK; by default, of gradient flow.

    Raises:
        OutOfRange: The step would diverge, or the algorithm stops before it has converged.
    """
    values = as_targets(eigenvalues, np.size(eigenvalues), "eigenvalues").ravel()
    if values.min() <= 0:
        raise InvalidInput("The eigenvalues must be positive: leave out the NTK's null space.")
    algorithm = as_algorithm(algorithm)
    require_converged(algorithm, values)
    a, b, e = np.ix_(values, values, values)
    pair, triple = 1 / np.outer(values, values), 1 / (a * b * e)
    if isinstance(algorithm, DirectOptimization):
        zero = np.zeros_like(triple)
        return Projectors(np.zeros_like(pair), pair / 2, zero, triple / 6, zero, zero)
    step = algorithm.rate if isinstance(algorithm, GradientDescent) else 0.0
    # A product of residuals decays by 1 - step * rate in each step, and sums to 1 / rate.
    keep_a, keep_b, keep_e = 1 - step * a, 1 - step * b, 1 - step * e
    ab, ae = a + keep_a * b, a + keep_a * e
    abe = ab + keep_a * keep_b * e
    # Differences such as 1/a - 1/ab are written as products, which tiny eigenvalues cannot upset.
    first = keep_a / (a * ae)
    return Projectors(
        A=first[:, 0],
        B=pair / 2,
        IA=first * (abe + a * keep_a * keep_b * keep_e) / (2 * ab * abe),
        IB=triple / 6,
        IIA=keep_a**2 * keep_b / (a * ab * abe),
        IIB=first / b,
    )


def moving_modes(ntk: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The `counted_modes` of a training NTK, which must have some."""
    values, vectors = counted_modes(ntk, counts)
    require_moving(values)
    return values, vectors


def require_moving(eigenvalues: Floats) -> None:
    """Refuse a training NTK that is zero."""
    if not eigenvalues.any():
        raise OutOfRange("The NTK is zero on the training rows, so training moves nothing.")


def require_smooth(phi: Activation) -> None:
    """Refuse a corner: a share width^-1/2 of the neurons crosses it in training.

    A softer kink, as ELU's, puts delta functions in derivatives that the formulas sample.
    """
    if not is_smooth(phi):
        raise OutOfRange(
            "Training has no 1/width expansion for ReLU or any activation with a corner or kink."
        )


def unfitted_share(algorithm: Algorithm, eigenvalues: Floats) -> float:
    """What an algorithm leaves of the slowest residual; 0 if it counts as converged."""
    left = 0.0
    if isinstance(algorithm, GradientDescent):
        require_stable(algorithm.rate, eigenvalues.max())
        kept = np.abs(1 - algorithm.rate * eigenvalues).max()
        left = 0.0 if algorithm.steps is None else kept**algorithm.steps
    elif isinstance(algorithm, GradientFlow):
        left = np.exp(-algorithm.time * eigenvalues.min())
    return left if left > _CONVERGED else 0.0


def require_converged(algorithm: Algorithm, eigenvalues: Floats) -> None:
    """Refuse an algorithm that diverges, or that stops with a part of the targets unfitted."""
    if left := unfitted_share(algorithm, eigenvalues):
        argument = "steps" if isinstance(algorithm, GradientDescent) else "time"
        raise OutOfRange(
            f"This formula is for the end of training, but {algorithm} leaves {left:.2%} of the "
            f"slowest residual: leave out `{argument}`, or use the simulator."
        )
