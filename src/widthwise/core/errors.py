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
