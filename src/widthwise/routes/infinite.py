"""Infinite width as a route for a finite network, where narrower ones show that it will do."""

import math
from abc import abstractmethod

from widthwise.core.accuracy import UNKNOWN, Error
from widthwise.core.errors import OutOfRange
from widthwise.core.quotes import Quote
from widthwise.routes.route import AnyFit, Remedy, Route

_WIDTHS_TRIED = (256, 128, 64)
_LEAST_NARROWING = 8


class LimitRoute(Route[AnyFit]):
    """A departure from the limit falls at least as the root of the width, even with corners."""

    method = "infinite"
    kind = "infinite"
    _error = UNKNOWN

    @abstractmethod
    def _narrowest(self) -> int:
        """The network's least hidden width."""

    @abstractmethod
    def _departure(self, share: float) -> Error | None:
        """How far networks of this share of the width are from the limit; None if too dear."""

    @abstractmethod
    def _require_room(self) -> None:
        """Refuse a limit that does not fit in memory."""

    @abstractmethod
    def _limit(self) -> AnyFit:
        """The fit at infinite width."""

    def quote(self) -> Quote:
        self._require_room()
        for share in (width / self._narrowest() for width in _WIDTHS_TRIED):
            if share * _LEAST_NARROWING <= 1 and (distance := self._departure(share)):
                # A departure near 1 has begun to saturate, so it understates what wider ones keep.
                self._error = distance.times(math.sqrt(share) * max(distance.worst, 1))
                note = f"Shown by networks of 1/{1 / share:,.0f} of the width."
                return Quote(self.method, self.spent, self._error, note=note)
        return self.declined("No narrower networks within the budget can show its error.")

    def fit(self) -> AnyFit:
        fit = self._limit()
        fit.error = self._error
        return fit

    def remedies(self) -> list[Remedy]:
        try:
            self._require_room()
        except OutOfRange:
            return []
        return [Remedy('method="infinite" for the limit, whose error is not known')]
