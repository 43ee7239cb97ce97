"""The averages [ij] that have closed forms: blurred corners, the sine and the cubic."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from widthwise.gaussian.blurred import Blurred
from widthwise.gaussian.pair import Order, Pair, arcsin, inverse_root, snap_to_floor


def sine_average(order: Order, pair: Pair) -> Array:
    """[00] = exp(-m) sinh(cov) and [11] = exp(-m) cosh(cov), with m the mean of the variances."""
    i, j = order
    mean_variance, size = (pair.var_a + pair.var_b) / 2, jnp.abs(pair.cov)
    envelope = jnp.exp(-snap_to_floor(mean_variance - size, 0.0, mean_variance / 4)) / 2
    decay = jnp.expm1(-2 * size)
    shape = 2 + decay if i % 2 else -jnp.sign(pair.cov) * decay
    return (-1) ** (i // 2 + j // 2) * envelope * shape


def cubic_average(coefficient: float, order: Order, pair: Pair) -> Array:
    """sum_n <phi^(i+n)> <phi^(j+n)> cov^n / n!; only means of phi' and phi''' count."""
    i, j = order
    means_a, means_b = (
        {1: 1 + 3 * coefficient * variance, 3: jnp.full_like(variance, 6 * coefficient)}
        for variance in (pair.var_a, pair.var_b)
    )
    powers = [n for n in range(4) if i + n in means_a and j + n in means_b]
    terms = (means_a[i + n] * means_b[j + n] / math.factorial(n) * pair.cov**n for n in powers)
    return sum(terms, jnp.zeros_like(pair.cov))


def blurred_averages(form: Blurred, orders: tuple[Order, ...], pair: Pair) -> list[Array]:
    """The averages of a form's sum of shapes, without its constant and linear parts."""

    def between(blur_a: Array | float, blur_b: Array | float) -> list[Array]:
        corners = _Corners(pair, blur_a, blur_b)
        if form.shape == "gate":
            return [corners.gate_average(i, j) for i, j in orders]
        return [corners.average(i + form.derivatives, j + form.derivatives) for i, j in orders]

    if len(form.weights) == 1:
        blur = float(form.blurs[0])
        return [float(form.weights[0]) ** 2 * term for term in between(blur, blur)]

    weights, blurs = (jnp.asarray(part, pair.cov.dtype) for part in (form.weights, form.blurs))

    def add_component(k: Array, totals: list[Array]) -> list[Array]:
        terms = jax.vmap(between, (None, 0))(blurs[k], blurs)
        return [
            total + weights[k] * jnp.tensordot(weights, term, 1)
            for total, term in zip(totals, terms, strict=True)
        ]

    return jax.lax.fori_loop(
        0, len(weights), add_component, [jnp.zeros_like(pair.cov)] * len(orders)
    )


class _Corners:
    """Averages of derivatives of |z| / 2, blurred by `blur_a` at z_a and by `blur_b` at z_b.

    `sine` is the correlation of the two blurred variables, and `angle` its arcsine.
    """

    def __init__(self, pair: Pair, blur_a: Array | float, blur_b: Array | float) -> None:
        self.pair, self.blur_a, self.blur_b = pair, blur_a, blur_b
        self.total_a, self.total_b = pair.var_a + blur_a, pair.var_b + blur_b
        self.inverse_a, self.inverse_b = inverse_root(self.total_a), inverse_root(self.total_b)
        # The blurs' shares of the variances keep the correlation away from 1.
        self.share_a, self.share_b = blur_a * self.inverse_a**2, blur_b * self.inverse_b**2
        self.sharp = isinstance(blur_a, float) and blur_a == 0
        if self.sharp:
            self.sine = pair.snapped_correlation()
            self.cosine = jnp.sqrt(1 - self.sine**2)
        else:
            floor = self.share_a + self.share_b * (1 - self.share_a)
            self.sine = pair.cov * (self.inverse_a * self.inverse_b)
            self.cosine = jnp.sqrt(snap_to_floor(1 - self.sine**2, floor))
        self.angle = arcsin(self.sine, self.cosine)

    @property
    def secant(self) -> Array:
        """1 / cosine. At parallel rows a sharp corner takes 0: what it multiplies falls faster."""
        return jnp.where(self.cosine > 0, 1 / self.cosine, 0.0) if self.sharp else 1 / self.cosine

    def average(self, i: int, j: int) -> Array:
        """[ij], which scales as total_a^((1 - i) / 2) total_b^((1 - j) / 2)."""
        scale_a = jnp.sqrt(self.total_a) if i == 0 else self.inverse_a ** (i - 1)
        scale_b = jnp.sqrt(self.total_b) if j == 0 else self.inverse_b ** (j - 1)
        return scale_a / (2 * math.pi) * scale_b * self._standard(max(i, j), min(i, j))

    def _standard(self, i: int, j: int) -> Array:
        """2 pi [ij] at unit variances, for i >= j."""
        sine = self.sine
        match i, j:
            case 0, 0:
                return self.cosine + sine * self.angle
            case 1, 1:
                return self.angle
            case 2, 0:
                return self.cosine
            case 2, 2:
                return self.secant
        if i > j:  # Stein's lemma, with Euler's theorem for a homogeneous function
            return (3 - i) * self._standard(i - 2, j) - sine * self._standard(i - 1, j + 1)
        # Each further [nn] is the last one's derivative in the correlation.
        rising = (2 * i - 5) * sine * self._standard(i - 1, i - 1)
        return (rising + (i - 3) ** 2 * self._standard(i - 2, i - 2)) * self.secant**2

    def gate_average(self, i: int, j: int) -> Array:
        """[ij] of z times the step, which is the corner less blur times its second derivative."""
        sine, secant, both = self.sine, self.secant, self.share_a * self.share_b
        if (i, j) == (0, 0):  # the four terms below, collected so that small variances stay exact
            lengths = (self.pair.var_a * self.inverse_a) * (self.pair.var_b * self.inverse_b)
            curved = self.angle + both * sine * secant
            return (self.pair.cov * curved + lengths * self.cosine) / (2 * math.pi)
        if (i, j) == (1, 1):
            shares = self.share_a + self.share_b + both * secant**2
            return (self.angle + sine * secant * shares) / (2 * math.pi)
        return (
            self.average(i, j)
            - self.blur_a * self.average(i + 2, j)
            - self.blur_b * self.average(i, j + 2)
            + self.blur_a * self.blur_b * self.average(i + 2, j + 2)
        )
