"""The errors that widthwise raises. Each message names the cause and any remedy."""


class WidthwiseError(ValueError):
    """Base of all our errors."""


class InvalidInput(WidthwiseError):
    """An argument or a file that has no meaning as it stands."""


class OutOfRange(WidthwiseError):
    """A meaningful question that the chosen method, or this machine, cannot answer reliably.

    Attributes:
        width: Where the network is too narrow for theory, a width from which it should hold.
    """

    def __init__(self, message: str, width: int | None = None) -> None:
        super().__init__(message)
        self.width = width


class Hopeless(OutOfRange):
    """A refusal that holds for every method, so that no other is tried."""


class TooNarrow(OutOfRange):
    """A refusal that a wider network would cure, with the expansion parameter that caused it."""

    def __init__(
        self, message: str, width: int | None = None, expansion_parameter: float = 0.0
    ) -> None:
        super().__init__(message, width)
        self.expansion_parameter = expansion_parameter


def after_simulation_failed(refusal: OutOfRange, failure: str) -> OutOfRange:
    """Theory's refusal, with why real networks could not take over."""
    return OutOfRange(f"{refusal} Real networks could not take over. {failure}", refusal.width)
