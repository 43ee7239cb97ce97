"""The eleven couplings, each an average over one neuron of one layer.

phi and psi are those of `LayerResponse`, and phi^ij_pq is phi differentiated i times in z_p and
j times in z_q. A coupling is the sum over layers of its entry here, over the layer's width.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.gaussian.neurons import Factor, Neurons, along
from widthwise.prior.response import LayerResponse

# With legs 1234: the pairs of legs joined by the layer's NTK, then the two averaged factors.
# Without derivatives, the average is a covariance.
TABLE = {
    "V": ("", "phi^00_12", "phi^00_34"),
    "D": ("", "phi^00_12", "psi^00_34"),
    "F": ("24", "phi^01_12", "phi^01_34"),
    "A": ("", "psi^00_12", "psi^00_34"),
    "B": ("13 24", "phi^11_12", "phi^11_34"),
    "P": ("12 13", "phi^20_14", "phi^11_23"),
    "Q": ("13", "psi^10_12", "phi^10_34"),
    "R": ("13 14", "psi^20_12", "phi^11_34"),
    "S": ("13 24", "psi^11_12", "phi^11_34"),
    "T": ("14", "psi^10_12", "psi^10_43"),
    "U": ("13 14 32", "phi^21_12", "phi^21_34"),
}
# Each connected mean has a part for each pairing of its outputs: [12][34], [13][24], [14][23].
CORRELATORS = {
    "f f f f": ("V_1234", "V_1324", "V_1423"),
    "f f NTK": ("D_1234", "F_1324", "F_1423"),
    "NTK NTK": ("A_1234", "B_1324", "B_1423"),
    "dNTK f": ("Q_1234", "Q_1324", "P_1234"),
    "ddNTK-I": ("R_1234", "R_1342", "R_1423"),
    "ddNTK-II": ("S_1234", "T_1342", "U_1423"),
}
_TRANSPOSED = {"alpha": "alpha2", "alpha2": "alpha", "eta": "eta2", "eta2": "eta"}


class Layer(NamedTuple):
    """A layer's neurons, and its response between two sets of inputs, or on one's diagonal."""

    neurons: Neurons
    responses: Mapping[tuple[str, ...], LayerResponse]

    def coupling(self, name: str, legs: str, axes: str) -> Floats:
        """This layer's share of a coupling, as (scrambles, *axes), with `legs` for its letters."""
        rename = str.maketrans("1234", legs)
        joined, *factors = TABLE[name]
        left, right = (list(self._monomials(f[:6], f[7:].translate(rename), axes)) for f in factors)
        centred = factors[0].startswith("00", 4)
        average = functools.partial(self.neurons.average, axes=axes)
        terms = []
        for (first, one), (second, other) in itertools.product(left, right):
            mean = average(one + other)
            terms.append(
                first * second * (mean - average(one) * average(other) if centred else mean)
            )
        links = (self._matrix("ntk", pair, axes) for pair in joined.translate(rename).split())
        width = next(iter(self.responses.values())).width
        return math.prod(links, start=1 / width) * functools.reduce(np.add, terms)

    def _monomials(
        self, factor: str, pair: str, axes: str
    ) -> Iterator[tuple[Floats, list[Factor]]]:
        """A differentiated phi or psi, as coefficients and products of two derivatives of s."""
        p, q, i, j = pair[0], pair[1], int(factor[4]), int(factor[5])
        matrix = functools.partial(self._matrix, pair=pair, axes=axes)
        cross, own, own2 = ("chi", "alpha", "alpha2") if "phi" in factor else ("xi", "eta", "eta2")
        if "psi" in factor:
            yield matrix("chi") * matrix("ntk"), [(i + 1, p), (j + 1, q)]
        yield matrix(cross), [(i, p), (j, q)]
        for name, letter, order, other_order in ((own, p, i, j), (own2, q, j, i)):
            if other_order == 0:  # Leibniz's rule for s^2, with the equal terms merged
                for k in range(order // 2 + 1):
                    count = math.comb(order, k) * (1 if 2 * k == order else 2)
                    yield count * matrix(name), [(k, letter), (order - k, letter)]

    def _matrix(self, name: str, pair: str, axes: str) -> Floats:
        letters = "".join(dict.fromkeys(pair))
        sets = tuple(self.neurons.sets[letter] for letter in letters)
        if sets not in self.responses:
            name, letters, sets = _TRANSPOSED.get(name, name), letters[::-1], sets[::-1]
        return along(getattr(self.responses[sets], name), letters, axes)
