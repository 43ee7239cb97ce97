"""The errors that widthwise raises. Each message names the cause and any remedy."""


class WidthwiseError(ValueError):
    """Base of all our errors."""


class InvalidInput(WidthwiseError):
    """An argument or a file that has no meaning as it stands."""


class OutOfRange(WidthwiseError):
    """A meaningful question that the chosen method, or this machine, cannot answer reliably."""
