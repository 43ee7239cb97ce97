"""The one rule by which "auto" chooses, for the posterior and for training alike."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

from widthwise.core.errors import Hopeless, OutOfRange
from widthwise.core.quotes import Considered, Quote
from widthwise.core.results import Fit
from widthwise.routes.route import A_DAY, QUICK_WORK, Demand, Remedy, Route

_Fit = TypeVar("_Fit", bound=Fit)

_MARGIN = 1.5  # on a budget, and on the figures of a remedy, since quotes are estimates


def answer(method: str, routes: Sequence[Route[_Fit]], demand: Demand) -> _Fit:
    """The fit of the route with this name or, for "auto", of the one that the rule prefers.

    Raises:
        OutOfRange: No route will do. It says what the best would reach, and what would help.
    """
    if method != "auto":
        return alone(next(route for route in routes if route.method == method).fit())
    quotes: dict[Route[_Fit], Quote] = {}
    fits: dict[Route[_Fit], _Fit] = {}
    for route, acceptable in _preferences(routes, quotes, demand):
        if route not in fits:
            try:
                fits[route] = route.fit()
            except Hopeless:
                raise
            except OutOfRange as failure:  # such as a network that diverged after the pilot
                quotes[route] = route.declined(str(failure))
                continue
            quotes[route] = _settled(route, quotes[route], fits[route], demand)
        if (fit := fits[route]).error.worst <= acceptable:
            quotes[route] = quotes[route]._replace(note=f"chosen. {quotes[route].note}".strip(". "))
            fit.considered = Considered(quotes.get(r, r.declined("not needed")) for r in routes)
            fit.expansion_parameter = fit.expansion_parameter or max(
                r.expansion_parameter for r in routes
            )
            return fit
    raise _refusal(quotes, demand)


def alone(fit: _Fit) -> _Fit:
    """`fit`, as the only one that was considered."""
    fit.considered = Considered([Quote(fit.method, error=fit.error, note="chosen")])
    return fit


def _preferences(
    routes: Sequence[Route[_Fit]], quotes: dict[Route[_Fit], Quote], demand: Demand
) -> Iterator[tuple[Route[_Fit], float]]:
    """Routes to try in turn, each with the error that will do. `quotes` are got as needed."""

    def within(limit: float, *kinds: str) -> list[Route[_Fit]]:
        asked = [route for route in routes if route.kind in kinds]
        for route in asked:
            if route not in quotes:
                quotes[route] = _quote(route, demand)
        return [route for route in asked if quotes[route].error.worst <= limit]

    def affordable(route: Route[_Fit]) -> bool:
        """What the others have spent counts, beyond the overrun that an estimate is allowed."""
        others = sum(other.spent for other in routes if other is not route)
        done = route.kind != "networks" or route.spent >= quotes[route].work
        return done or others + quotes[route].work <= _MARGIN * demand.budget

    tolerance = demand.tolerance
    yield from ((r, tolerance) for r in within(tolerance, "theory") if quotes[r].work <= QUICK_WORK)
    cheapest = sorted(within(tolerance, "theory", "networks"), key=lambda r: quotes[r].work)
    yield from ((route, tolerance) for route in cheapest if affordable(route))
    yield from ((route, tolerance) for route in within(tolerance, "infinite"))
    while loose := [*filter(affordable, within(demand.ceiling, "theory", "networks", "infinite"))]:
        yield min(loose, key=lambda route: quotes[route].error.worst), demand.ceiling


def _quote(route: Route, demand: Demand) -> Quote:
    if route.kind != "theory" and not demand.budget:
        return route.declined("budget=0 asks for finite-width theory alone.")
    try:
        return route.quote()
    except Hopeless:
        raise
    except OutOfRange as limit:  # such as the memory's, which each route's own parts check
        return route.declined(str(limit))


def _settled(route: Route, quote: Quote, fit: Fit, demand: Demand) -> Quote:
    """A quote, with what the fit really spent and reached."""
    work, excess = route.spent or quote.work, fit.error.worst / demand.tolerance
    needed = work if excess <= 1 else max(quote.needed, work * excess**2)
    return quote._replace(work=work, error=fit.error, needed=needed, note=route.outcome(quote))


def _refusal(quotes: dict[Route[_Fit], Quote], demand: Demand) -> OutOfRange:
    limit = (
        f"within the budget of {demand.budget:g} core-seconds"
        if demand.budget
        else "by theory alone"
    )
    lines = [f"No method reaches an error of {demand.ceiling:g} {limit}."]
    for quote in (
        quote for route, quote in quotes.items() if demand.budget or route.kind == "theory"
    ):
        worst = quote.error.worst
        reach = f"would reach {_rounded_up(worst):g}. " if 0 < worst < math.inf else ""
        lines.append(f'"{quote.method}": {reach}{quote.note}'.rstrip(". ") + ".")
    remedies = [remedy for route in quotes for remedy in route.remedies()]
    works = (r.budget_needed(quote) for r, quote in quotes.items() if r.kind == "networks")
    if not demand.budget:
        remedies.insert(0, Remedy("real networks, by leaving out budget=0"))
    elif (budget := _MARGIN * max(min(works, default=math.inf), demand.budget)) < A_DAY:
        remedies.insert(0, Remedy(f"budget={_rounded_up(budget):g}"))
    if (best := min(quote.error.worst for quote in quotes.values())) < 1:
        remedies.insert(0, Remedy(f"tolerance={_rounded_up(_MARGIN * best):g}"))
    if remedies:
        *others, last = dict.fromkeys(remedy.text for remedy in remedies)
        lines.append(f"Use {', '.join(others)}{', or ' * bool(others)}{last}.")
    return OutOfRange(" ".join(lines), next((r.width for r in remedies if r.width), None))


def _rounded_up(value: float) -> float:
    """To two digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / unit) * unit
