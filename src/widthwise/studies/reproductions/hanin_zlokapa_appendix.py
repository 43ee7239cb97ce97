"""Hanin and Zlokapa, Appendix A: how sums over a power-law spectrum grow with the rows."""

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.studies.findings import Claim, Curve, Findings, Panel, growth, reproduction
from widthwise.studies.papers.power_law import reference_quantities

_ROWS = (100_000, 400_000)
_TOLERANCE = 0.05

# Every size is a power of P: P^alpha is P^_A, and k^alpha is P^_K. B is P^_B where the noise hides
# the targets' direction, P^_WARM where it hides only weaker ones, and P^_COLD where it hides none.
_A, _K, _B, _WARM, _COLD = 2.0, 1.2, 0.7, 1.6, 3.0

# The power of P that the paper prints for each quantity, at each power of B.
_PRINTED: dict[str, dict[str, dict[float, float]]] = {
    "the spectrum": {
        "weak directions": {_B: 1},
        "strong directions": {_B: _B / _A, _COLD: 1},
        "tr Sigma, weak": {_B: _B * (1 - _A) / _A},
        "tr Sigma^2, weak": {_B: _B * (1 - 2 * _A) / _A},
        "tr M": {_B: _B, _COLD: _A},
        "tr G": {_B: _B / _A, _COLD: 1},
        "tr(K G) / P": {_B: 0, _COLD: 0},
        "tr G^2": {_B: _B / _A, _COLD: 1},
        "tr log M": {_B: 1, _COLD: 1},  # times log P
    },
    "the signal": {
        "y.M y": {_B: _B, _WARM: _K},
        "|alpha|^2": {_B: 2 * _B - 1, _WARM: 2 * _K - 1},
        "alpha.f": {_B: 2 * _B - _K, _WARM: _K},
        "|f|^2 / P": {_B: 2 * _B - 2 * _K, _WARM: 0},
        "f.M f": {_B: 3 * _B - 2 * _K, _WARM: _K},
    },
    "the label noise": {
        "y.M y": {_B: _B + _B / _A - 1, _COLD: _A},
        "|alpha|^2": {_B: 2 * _B - 1, _COLD: 2 * _A - 1},
        "alpha.f": {_B: _B + _B / _A - 1, _COLD: _A},
        "|f|^2 / P": {_B: 2 * _B, _COLD: 2 * _A},
        "f.M f": {_B: _B + _B / _A - 1, _COLD: _A},
    },
}


@reproduction("appendix-a", "Sums over a power law", "Hanin and Zlokapa, tables of Appendix A")
def tables(seed: int) -> Findings:
    measured = {coldness: _measured_powers(coldness) for coldness in (_B, _WARM, _COLD)}
    claims, curves = [], []
    for part, quantities in _PRINTED.items():
        powers = {
            name: np.array([(power, measured[b][part][name]) for b, power in row.items()])
            for name, row in quantities.items()
        }
        # The entries for the label noise are judged one by one, the others a table at a time.
        groups = (
            powers if part == "the label noise" else {"each sum": np.vstack([*powers.values()])}
        )
        claims += [_claim(f"{name} from {part}", *pairs.T) for name, pairs in groups.items()]
        printed, found = np.vstack([*powers.values()]).T
        curves.append(Curve(f"from {part}", printed, found, "points"))
    curves.append(Curve("", [-1.2, 4], [-1.2, 4], "dashed", group=7))
    return Findings(claims, [Panel("Powers of P", "as printed", "of the exact sums", curves)])


def _claim(subject: str, printed: Floats, found: Floats) -> Claim:
    misses = np.abs(found - printed)
    worst = misses.argmax()
    return Claim(
        f"The table gives the power of P for {subject}.",
        f"The furthest of {len(misses)} entries is P^{found[worst]:.2f}, "
        f"for a printed P^{printed[worst]:.2f}.",
        misses[worst] < _TOLERANCE,
    )


def _measured_powers(coldness: float) -> dict[str, dict[str, float]]:
    """The growth of every sum that is not 0, for each table."""
    clean, added = [], []
    for rows in _ROWS:
        plain, noisy = (
            reference_quantities(
                rows, _A, round(rows ** (_K / _A)), label_noise, noise=rows ** (1 - coldness)
            )
            for label_noise in (0.0, 1.0)
        )
        added.append({name: noisy[name] - plain[name] for name in plain})
        clean.append(plain | {"tr log M": plain["tr log M"] / np.log(rows)})
    return {
        part: {name: growth(_ROWS, [abs(few[name]), abs(many[name])]) for name in row if few[name]}
        for (part, row), (few, many) in zip(_PRINTED.items(), (clean, clean, added), strict=True)
    }
