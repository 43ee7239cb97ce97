"""A way to an answer, which says first what it would cost and reach."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, Literal, NamedTuple, TypeVar

from widthwise.core.accuracy import EXACT
from widthwise.core.checks import as_number
from widthwise.core.quotes import Quote
from widthwise.core.results import Fit

TOLERANCE, LOOSEST_TOLERANCE = 0.1, 0.25
# All in nominal core-seconds, which two cores get through in well under half as many seconds.
BUDGET = 60.0
QUICK_WORK = 20.0  # theory that needs no more is taken without asking real networks
POLISHING_WORK = 1.5  # a route that needs less goes on for this long
A_DAY = 1e5  # no longer job is advised, or planned without a budget
PILOT_WORK = 12.0  # the most that a quote may spend, so that a refusal comes early

AnyFit = TypeVar("AnyFit", bound=Fit, covariant=True)


class Demand(NamedTuple):
    """What the caller wants of any route.

    Attributes:
        tolerance: The error wanted.
        ceiling: The largest error that will do if nothing reaches the tolerance.
        budget: The work allowed for real networks.
        effort: Multiplies the work that theory may spend on sampling.
    """

    tolerance: float
    ceiling: float
    budget: float
    effort: float


def as_demand(tolerance: float | None, budget: float, effort: float = 1.0) -> Demand:
    """Check the caller's arguments. Only a tolerance that was left open gives way."""
    wanted = TOLERANCE if tolerance is None else as_number(tolerance, "tolerance", above=0)
    return Demand(
        wanted,
        LOOSEST_TOLERANCE if tolerance is None else wanted,
        as_number(budget, "budget", at_least=0, infinite=True),
        as_number(effort, "effort", above=0),
    )


class Remedy(NamedTuple):
    """A change to the question that a route would answer, such as "a width of 4,096"."""

    text: str
    width: int | None = None


class Route(ABC, Generic[AnyFit]):
    """One method, for one question and one `Demand`.

    Attributes:
        kind: "theory" is at finite width, "networks" spends the budget, and "infinite" answers
            only where the others cannot.
        expansion_parameter: Theory's diagnostic, once it has quoted.
        spent: The budget that it has used so far.
    """

    method: str
    kind: ClassVar[Literal["theory", "networks", "infinite"]]
    expansion_parameter: float = 0.0
    spent: float = 0.0

    @abstractmethod
    def quote(self) -> Quote:
        """From sizes, diagnostics and at most a short pilot, which `fit` goes on from."""

    @abstractmethod
    def fit(self) -> AnyFit:
        """The answer, with its `error`."""

    def outcome(self, quote: Quote) -> str:
        """After `fit`: what to note in place of the quote's."""
        return quote.note

    def budget_needed(self, quote: Quote) -> float:
        """After a quote that would not do: the work that would."""
        return quote.needed

    def remedies(self) -> list[Remedy]:
        """After a quote that would not do: what else would, apart from budget and tolerance."""
        return []

    def declined(self, reason: str) -> Quote:
        """The quote of a route that does not apply."""
        return Quote(self.method, note=reason)


def exact(fit: AnyFit) -> AnyFit:  # type: ignore[misc]
    """`fit`, known to be free of error, as infinite width is for an infinite network."""
    fit.error = EXACT
    return fit
