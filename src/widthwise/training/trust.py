"""When the default trusts the 1/width formula for training, and what it advises when it cannot."""

import math
from typing import NoReturn

from widthwise.core.errors import OutOfRange, TooNarrow
from widthwise.networks.mlp import MLP

METHODS = ("auto", "first-order", "infinite")
# Up to here first order leaves about a fifth of the error: see `python -m validation.training`.
TRUSTED = 0.15


def require_trusted(net: MLP, expansion_parameter: float, error_ratio: float = 0.0) -> None:
    """Refuse where the terms beyond first order are not small.

    The advised width also cures a sampling error of `error_ratio` times what is acceptable.
    """
    if not math.isfinite(expansion_parameter):
        raise OutOfRange("The 1/width correction overflows: rescale the inputs or the targets.")
    if expansion_parameter > TRUSTED:
        _refuse(
            net,
            f"The expansion parameter is {expansion_parameter:.2g}, past the {TRUSTED} up to which "
            "the 1/width formula holds",
            max(expansion_parameter / TRUSTED, error_ratio),
            expansion_parameter,
        )


def refuse_as_noisy(net: MLP, excess: float, expansion_parameter: float) -> NoReturn:
    """Refuse a correction whose sampling error stays at `excess` times what is acceptable."""
    _refuse(
        net,
        "The 1/width correction is drowned in its sampling noise",
        max(1, excess),
        expansion_parameter,
    )


def _refuse(net: MLP, cause: str, excess: float, expansion_parameter: float) -> NoReturn:
    """Both the expansion parameter and the noise fall as 1 / width; both are estimates."""
    assert net.widths is not None
    harmonic_width = net.depth / sum(1 / width for width in net.widths)
    width = 1 << math.ceil(math.log2(1.2 * min(excess, 1e300 / harmonic_width) * harmonic_width))
    remedy = f'use a width of {width:,} or more, a shorter training time or method="infinite"'
    raise TooNarrow(f"{cause}: {remedy}.", width, expansion_parameter)
