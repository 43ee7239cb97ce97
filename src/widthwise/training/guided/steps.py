"""Gradient flow in a few dozen passes, with the infinite-width NTK as a preconditioner.

In a mode of that NTK with the rate l, a step h of the linearised flow is exact with the force
r / C, where r is the residual and C = l / (1 - exp(-h l)). The real NTK is up to mu times stiffer,
so the force gets a mass that keeps it stable:

    M = max(C / 2, mu (l + 1/T) / 4)        v <- (r + (M - C/2) v) / (M + C/2)

The parameters move by J^T v, with J extrapolated from the last two steps. A linear model takes the
same steps, and the frozen kernel makes up for what it has missed at the end.

With a ridge, l and r include it, and the parameters relax towards J^T times the sum of all v.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from widthwise.core.arrays import Floats, pad_to
from widthwise.core.work import nominal_seconds
from widthwise.models.model import Parameters
from widthwise.models.trees import moved
from widthwise.simulate.trainers.integrator import (
    Integrator,
    Objective,
    Run,
    Sizes,
    Status,
    pass_work,
    status_of,
    strains_float32,
    while_running,
)
from widthwise.training.frozen import Modes

# All were set against plain descent: see `python -m validation.training`.
_PACE, _PACE_BY_STIFFNESS = 0.3, 0.6  # steps in log time, where the weights move fastest
_STIFFNESS_MARGIN, _STIFFENING, _STIFFEST = 1.25, 1.6, 300.0
_GROWTH = 3.0
_LEFT_TO_THE_KERNEL = 0.05
_MOST_STEPS = 600
_FINEST = 8.0
_MOST_RELAXATION, _RIDGE_TIMES = 0.3, 100.0
_TICKS = 64


class _Memory(NamedTuple):
    """Arrays are (modes, outputs), but for the last two, which are parameters.

    Attributes:
        total, linear_total: The sums of `velocity` so far, and of the linear model's.
        smoothed: The force that is pulled back. Extrapolated, it is `velocity` again.
    """

    stiffness: Any
    step: Any
    mass: Any
    initial: Any
    residual: Any
    velocity: Any
    total: Any
    linear_velocity: Any
    linear_total: Any
    smoothed: Any
    pulled: Any
    move: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GuidedSteps(Integrator):
    """The steps for one NTK.

    Attributes:
        vectors: (rows, modes), orthonormal but for padding.
        rates: (modes, 1), with any ridge.
        gains: (stops, modes, 1), those of the algorithm itself.
        slowness: The length of the steps in log time, at `ticks`, over the shortest.
        initial_force: The typical length of the initial residual over `rates`.
    """

    vectors: Any
    rates: Any
    gains: Any
    horizon: Any
    ticks: Any
    slowness: Any
    initial_force: Any
    stiffness: Any
    fineness: Any

    hidden_by_strays = 0.5  # with corners and few features, the error stalls before it falls

    @classmethod
    def of(
        cls, modes: Modes, counts: Floats, gains: Floats, ridge: float, time: float, rows: int
    ) -> "GuidedSteps | None":
        """For training until `time`, on `rows` padded rows; None if no mode is a guide."""
        vectors, missing = modes.vectors / np.sqrt(counts)[:, None], len(counts) - len(modes.rates)
        if not (modes.rates.size and time) or (missing and time == math.inf and not ridge):
            return None
        rates, top = modes.rates + ridge, modes.rates[-1] + ridge
        last = min(time, _RIDGE_TIMES / ridge if ridge else 3 / rates[0])
        ticks = np.linspace(0, math.log1p(2 * last * top), _TICKS)
        decay = np.exp(-np.expm1(ticks)[:, None] * rates / top)
        speed = np.maximum.accumulate(
            np.exp(ticks) * np.sqrt(decay @ (modes.rates * modes.energies))
        )
        if not 0 < speed[-1] < math.inf:
            return None
        if missing:  # a real network moves in these directions too
            vectors = np.c_[vectors, scipy.linalg.qr(vectors)[0][:, -missing:]]
        slowest = ridge or 1e-12 * top
        all_rates = np.r_[rates, np.full(missing, slowest), np.full(rows - len(counts), top)]
        prior = len(modes.targets) * np.maximum(np.diag(modes.nngp), 0)
        return cls(
            pad_to(vectors, rows, rows),
            all_rates[:, None],
            pad_to(gains, len(gains), rows)[..., None],
            time,
            ticks,
            (speed[-1] / np.maximum(speed, 1e-6 * speed[-1])) ** (2 / 3),
            float(np.linalg.norm(np.sqrt(prior if prior.any() else modes.energies) / rates)),
            stiffness=1.0,
            fineness=0.5,
        )

    @property
    def whitener(self) -> Floats:
        """The basis in which the real NTK's largest eigenvalue is the stiffness."""
        return self.vectors / np.sqrt(self.rates + 1 / self.horizon).T

    def for_stiffness(self, measured: float) -> "GuidedSteps | None":
        """These steps for networks that start so stiff; None if the guide is too poor for them."""
        stiffness = _STIFFNESS_MARGIN * max(measured, 1.0)
        return dataclasses.replace(self, stiffness=stiffness) if stiffness < _STIFFEST else None

    def warier(self) -> "GuidedSteps | None":
        """For an NTK that grows faster than the steps can adapt, as from PyTorch's small start."""
        stiffer = self.for_stiffness(_GROWTH * self.stiffness)
        return stiffer and stiffer.finer()

    @property
    def most_steps(self) -> float:
        return _MOST_STEPS * self.fineness

    def blank_memory(self, objective: Objective, start: Parameters) -> _Memory:
        zeros, still = np.zeros(objective.y.shape), jax.tree.map(np.zeros_like, start)
        blank = _Memory._make([zeros] * len(_Memory._fields))
        return blank._replace(
            stiffness=self.stiffness, step=1.0, mass=self.rates, pulled=still, move=still
        )

    def typical_steps(self, sizes: Sizes, end: float) -> float:
        pace = min(_PACE, _PACE_BY_STIFFNESS / math.sqrt(self.stiffness))
        density = np.mean(1 / np.minimum(pace * self.slowness, 1))
        return self.fineness * max(self.ticks[-1] * float(density), 4) + 1

    def step_work(self, sizes: Sizes) -> float:
        return self.work_of(sizes)

    @staticmethod
    def work_of(sizes: Sizes) -> float:
        """A pass, and the turn into the modes and back."""
        turning = nominal_seconds(4 * sizes.rows**2 * sizes.outputs, sizes.rows**2 / 2, 2)
        return pass_work(sizes) + turning

    def floats(self, sizes: Sizes) -> float:
        return super().floats(sizes) + sizes.rows**2

    def finer(self) -> "GuidedSteps | None":
        return dataclasses.replace(self, fineness=2 * self.fineness)

    @property
    def is_finest(self) -> bool:
        return self.fineness >= _FINEST

    def advance(
        self, objective: Objective, start: Parameters, run: Run, end: Array, last: Array
    ) -> Run:
        ridge = 0.0 if objective.ridge is None else objective.ridge

        def take_step(run: Run) -> Run:
            old, first = run.memory, run.steps == 0
            weighted, pull = objective.linearised(run.parameters)
            residual = self.vectors.T @ weighted - ridge * old.total
            initial = jnp.where(first, residual, old.initial)
            # A direction that is too stiff for its mass makes the residual overshoot.
            fall = old.residual - residual
            unstable = ~first & (
                jnp.sum(fall**2 / old.mass) > 4 * jnp.abs(jnp.sum(old.velocity * fall))
            )
            stiffness = old.stiffness * jnp.where(unstable, _STIFFENING, 1)

            step = self._step(run.clock, stiffness)
            friction = self.rates / -jnp.expm1(-step * self.rates)
            mass = jnp.maximum(friction / 2, stiffness * (self.rates + 1 / self.horizon) / 4)

            def pushed(velocity: Array, force: Array) -> Array:
                return (force + (mass - friction / 2) * velocity) / (mass + friction / 2)

            velocity = pushed(old.velocity, residual)
            linear = pushed(old.linear_velocity, initial - self.rates * old.linear_total)
            smoothed = jnp.where(first, velocity, (2 * velocity + old.smoothed) / 3)
            relaxation = jnp.minimum(-jnp.expm1(-ridge * step), _MOST_RELAXATION)
            pulled = pull(self.vectors @ (smoothed + relaxation * old.total))
            if objective.ridge is not None:
                pulled = moved(pulled, moved(run.parameters, start, -1.0), -relaxation)
            move = moved(pulled, moved(pulled, old.pulled, -1.0), jnp.where(first, 0.0, 0.5))

            left = jnp.linalg.norm(residual / self.rates)
            small = left * self.fineness <= _LEFT_TO_THE_KERNEL * self.initial_force
            clock = run.clock + step
            settled = small & ((ridge == 0) | (clock * ridge >= _RIDGE_TIMES))
            size = jnp.linalg.norm(initial) + (jnp.linalg.norm(initial) == 0)
            status = status_of(
                (first & strains_float32(self.rates.max(), size), Status.NEEDS_FLOAT64),
                (~jnp.isfinite(left) & ~first, Status.DIVERGED),
                (stiffness > _STIFFEST, Status.STALLED),
                (settled | (clock >= end), Status.FINISHED),
            )
            totals = velocity, old.total + velocity, linear, old.linear_total + linear
            memory = _Memory(
                stiffness, step, mass, initial, residual, *totals, smoothed, pulled, move
            )
            parameters = moved(run.parameters, move)
            return run._replace(
                parameters=parameters,
                clock=clock,
                steps=run.steps + 1,
                status=status,
                memory=memory,
            )

        # An earlier stop's last step may have passed this one too.
        passed = (run.steps > 0) & (run.clock >= end) & (run.status == Status.RUNNING)
        run = run._replace(status=jnp.where(passed, Status.FINISHED, run.status).astype(jnp.int32))
        return while_running(take_step, run, last)

    def result(
        self, objective: Objective, run: Run, end: Array, stop: Array
    ) -> tuple[Parameters, Array]:
        """The parameters at `end`, and the amplitudes that the frozen kernel must add to them."""
        memory, ridge = run.memory, 0.0 if objective.ridge is None else objective.ridge
        overshoot = jnp.clip((run.clock - end) / memory.step, 0, 1)
        parameters = moved(run.parameters, memory.move, -overshoot)
        total = memory.total - overshoot * memory.velocity
        linear_total = memory.linear_total - overshoot * memory.linear_velocity
        residual = self.vectors.T @ objective.residual(parameters) - ridge * total
        departure = residual - (memory.initial - self.rates * linear_total)
        # A mode lags its departure from the linear model by half a step, and by any time left.
        taken = memory.step * (1 - overshoot) * self.rates
        lag = jnp.where(taken > 1e-3, -jnp.expm1(-taken) / jnp.maximum(taken, 1e-3), 1 - taken / 2)
        lag *= jnp.exp(-jnp.maximum(end - run.clock, 0) * self.rates)
        missed = self.gains[stop] * memory.initial - linear_total
        return parameters, missed + (1 - lag) * departure / self.rates

    def _step(self, clock: Array, stiffness: Array) -> Array:
        offset = 0.5 / self.rates.max()
        pace = jnp.minimum(_PACE, _PACE_BY_STIFFNESS / jnp.sqrt(stiffness))
        slowness = jnp.interp(jnp.log1p(clock / offset), self.ticks, self.slowness)
        growth = jnp.expm1(jnp.minimum(pace * slowness, 1) / self.fineness)
        return jnp.minimum(growth * (clock + offset), self.horizon / 4 / self.fineness)
