"""Wick's theorem for a trained network's output, from the tensors of couplings.

With d = y - f(0), H the mean NTK, DH its random part and Hi its inverse, a network predicts

    c f(0) + H Hi y + c (H1 + DH) Hi d - c DH Hi DH Hi d + the terms of `projectors`

where c takes a test row less its regression on the training rows. Nothing here applies c.

In subscripts, r is the scramble, x the row, and a, b, e are eigenvectors of the training NTK.
i and k are outputs. Outputs appear only in pairs, so each correlator has three parts, kept under
the leg whose output equals that of x.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.prior.coupling_table import CORRELATORS, Layer
from widthwise.training.frozen import Modes
from widthwise.training.projectors import Projectors

_Request = tuple[str, str]
_Parts = dict[str, Floats]

_FLUCTUATION = ("NTK NTK", "xabe")
DNTK = {"A": ("dNTK f", "axbe"), "B": ("dNTK f", "xabe")}
DDNTK = {
    "IA": ("ddNTK-I", "axbe"),
    "IB": ("ddNTK-I", "xabe"),
    "IIA": ("ddNTK-II", "abxe"),
    "IIB": ("ddNTK-II", "xabe"),
}
# In the covariance of x with e: the product of their DH terms, then each one's f(0) with the
# other's terms. What pairs that f(0) with a d instead is in the mean's derivative in y.
_JITTER = ("NTK NTK", "xaeb")
_COVARIANCE = {
    "jitter": [_JITTER],
    "frozen": [("f f NTK", "ebxa"), ("f f NTK", "xbea")],
    "A": [DNTK["A"], ("dNTK f", "aebx")],
    "B": [DNTK["B"], ("dNTK f", "eabx")],
}
_COVARIANCE_REQUESTS = [request for requests in _COVARIANCE.values() for request in requests]
TERMS = ("NTK shift", "NTK fluctuation", "dNTK", "ddNTK")


class RowTerms(NamedTuple):
    """The 1/width terms of some rows. Each array starts with the axes (r, x).

    Attributes:
        means: (r, x, term, i), for the `TERMS`.
        slope: (r, x, i, e, k), the derivative of their sum in y_ek.
        covariance: (r, x, i, e, k), with the training rows.
        jitter: (r, x, e), the trace over outputs of its part from DH alone.
    """

    means: Floats
    slope: Floats
    covariance: Floats
    jitter: Floats


class Wick:
    """The contractions for one training set, in the eigenbasis of its NTK."""

    def __init__(self, modes: Modes, z: Projectors) -> None:
        self._inverse, self._basis, self._z = 1 / modes.rates, modes.vectors, z
        self._y, self._nngp = y, nngp = modes.targets.T, modes.nngp
        self._outputs = y.shape[1]
        self._eye = np.eye(self._outputs)
        self.residuals = np.multiply.outer(y, y) + np.einsum("ab,ik->aibk", nngp, self._eye)
        self._weights = {
            name: weight[:, None, :, None] * self.residuals
            for name, weight in (("jitter", 2 * z.B), ("A", z.A), ("B", z.B))
        } | {"frozen": -np.einsum("ab,ik->aibk", np.diag(self._inverse), self._eye)}

    def row_terms(self, layers: Iterable[Layer], nngp_shift: Floats, ntk_shift: Floats) -> RowTerms:
        """All that has one leg x; the shifts are between those rows and the training rows."""
        requests = [_FLUCTUATION, *DDNTK.values(), *_COVARIANCE_REQUESTS]
        parts = self._correlators(layers, requests, "e")
        y, inverse = self._y, self._inverse
        cubic = self._cubic(parts)
        # Each term of the mean is sum_e y_ei times one of these.
        coefficients = np.stack(
            np.broadcast_arrays(
                ntk_shift @ self._basis * inverse,
                -np.einsum("rxaae,a->rxe", self._loop(parts[_FLUCTUATION], "ab"), inverse)
                * inverse,
                sum(self._quadratic(parts[DNTK[name]], getattr(self._z, name)) for name in DNTK),
                np.tensordot(cubic, y @ y.T + self._outputs * self._nngp)
                + 2 * np.einsum("rxabe,ab->rxe", cubic, self._nngp),
            ),
            axis=2,
        )
        slope = np.einsum("rxte,ik->rxiek", coefficients, self._eye)
        slope += 2 * np.einsum("rxabe,ai,bk->rxiek", cubic, y, y, optimize=True)
        covariance = self._covariance(parts, nngp_shift @ self._basis)
        jitter = np.einsum("rxiei->rxe", self._between(parts[_JITTER], self._weights["jitter"]))
        return RowTerms(coefficients @ y, slope, covariance, jitter)

    def covariance(self, layers: Iterable[Layer], second: str, nngp_shift: Floats) -> Floats:
        """(r, x, i, y, k) between x and the rows of the letter `second`, which may be x again."""
        return self._covariance(self._correlators(layers, _COVARIANCE_REQUESTS, second), nngp_shift)

    def _correlators(
        self, layers: Iterable[Layer], requests: Sequence[_Request], last: str
    ) -> dict[_Request, _Parts]:
        """Sums over layers as (r, x, a, b, e), where the leg e runs over the letter `last`."""
        axes = "xabe" if last == "e" else "xaby"
        totals: dict[_Request, _Parts] = {request: {} for request in requests}
        for layer in layers:
            for (correlator, legs), parts in totals.items():
                for paired, entry in zip(legs[1:], CORRELATORS[correlator], strict=True):
                    letters = entry[2:].translate(str.maketrans("1234", legs)).replace("e", last)
                    partner = _partner({legs[0], paired})
                    parts[partner] = layer.coupling(entry[0], letters, axes) + parts.get(partner, 0)
        for parts in totals.values():
            for partner, part in parts.items():
                part = self._basis.T @ (part @ self._basis if last == "e" else part)
                parts[partner] = np.einsum("rxabe,ac->rxcbe", part, self._basis, optimize=True)
        return totals

    def _loop(self, parts: _Parts, legs: str) -> Floats:
        """Sum over the shared output of two legs. If they are paired, any output will do."""
        return np.sum(
            [part * (1 if leg in legs else self._outputs) for leg, part in parts.items()], 0
        )

    def _quadratic(self, parts: _Parts, z: Floats) -> Floats:
        """Of d_a d_b, one gives -f(0) to the correlator's leg e, and the other its target."""
        first = np.einsum("rxaba,ab->rxb", self._loop(parts, "ae"), z)
        return -first - np.einsum("rxabb,ab->rxa", self._loop(parts, "be"), z)

    def _cubic(self, parts: dict[_Request, _Parts]) -> Floats:
        """The coefficient of d_ai (d_b . d_e), symmetric in b and e."""
        cubic = np.zeros(parts[_FLUCTUATION]["a"].shape)
        for name, request in DDNTK.items():
            for axis, leg in enumerate("abe", start=2):
                cubic += np.moveaxis(getattr(self._z, name) * parts[request][leg], axis, 2)
        return (cubic + cubic.swapaxes(3, 4)) / 2

    def _covariance(self, parts: dict[_Request, _Parts], nngp_shift: Floats) -> Floats:
        total = np.einsum("xe,ik->xiek", nngp_shift, self._eye)
        for name, requests in _COVARIANCE.items():
            for request in requests:
                total = total + self._between(parts[request], self._weights[name])
        return total

    def _between(self, parts: _Parts, weight: Floats) -> Floats:
        """Contract the legs a and b with `weight` (a, output, b, output), leaving x and e."""
        same = np.einsum("rxabe,ab->rxe", parts["e"], np.einsum("aibi->ab", weight))
        return (
            np.einsum("rxe,ik->rxiek", same, self._eye)
            + np.einsum("rxabe,aibk->rxiek", parts["a"], weight, optimize=True)
            + np.einsum("rxabe,akbi->rxiek", parts["b"], weight, optimize=True)
        )


def _partner(pair: set[str]) -> str:
    """The leg that is paired with x, when these two are paired with each other."""
    (partner,) = pair - {"x"} if "x" in pair else set("abe") - pair
    return partner
