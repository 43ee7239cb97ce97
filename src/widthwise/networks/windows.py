"""Where the window of a convolution or a pool stands along one axis."""

from typing import NamedTuple

import numpy as np

from widthwise.core.errors import InvalidInput

PADDINGS = ("same", "valid", "circular")


class Window(NamedTuple):
    """Output i of `outputs` reads the positions stride i - low + (0 .. size - 1) of `length`.

    Outside the axis it reads zeros, or wraps round if `circular`.
    """

    length: int
    size: int
    stride: int
    low: int
    outputs: int
    circular: bool

    @property
    def high(self) -> int:
        """How far the last window reaches past the end; negative if it leaves positions unread."""
        return (self.outputs - 1) * self.stride + self.size - self.low - self.length

    def sources(self) -> np.ndarray:
        """(outputs, size): the position that each tap reads, or -1 for a zero."""
        read = self.stride * np.arange(self.outputs)[:, None] - self.low + np.arange(self.size)
        if self.circular:
            return read % self.length
        return np.where((read >= 0) & (read < self.length), read, -1)


def window(length: int, size: int, stride: int, padding: str | int) -> Window:
    """The window for one of the `PADDINGS`, or for a number of zeros on both sides."""
    if padding in ("same", "circular"):
        outputs = -(-length // stride)
        low = max((outputs - 1) * stride + size - length, 0) // 2
        return Window(length, size, stride, low, outputs, padding == "circular")
    low = 0 if isinstance(padding, str) else padding
    if low > (size - 1) // 2:
        raise InvalidInput(f"a window of {size} takes a padding of at most {(size - 1) // 2}")
    if size > length + 2 * low:
        raise InvalidInput(f"its window of {size} does not fit in {length} positions")
    return Window(length, size, stride, low, (length + 2 * low - size) // stride + 1, False)
