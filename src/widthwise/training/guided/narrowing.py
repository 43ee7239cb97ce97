"""Networks that are too wide to train, from narrower ones with the same infinite-width limit.

Departures from that limit fall as a power of the width. The powers are fitted to ReLU networks,
whose corners make them smaller than 1; for smooth ones they err on the safe side.
"""

import math

from widthwise.core.accuracy import Error

MEAN_POWER, VARIANCE_POWER = 0.7, 0.9
_DOUBT = Error(0.25, 0.2)  # in each power


def extrapolation_error(share: float, departure: Error, sampled: Error) -> Error:
    """At the full width, given the narrow networks' `departure` from the limit and its error."""
    shrunk = share**MEAN_POWER, share**VARIANCE_POWER
    parts = zip(shrunk, _DOUBT, departure, sampled, strict=True)
    # An error in a large departure is one in the power too.
    return Error(
        *(
            factor * math.hypot(error, doubt * math.log(share) * size * max(size, 1))
            for factor, doubt, size, error in parts
        )
    )
