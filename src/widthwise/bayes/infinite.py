"""The posterior at infinite width: a Gaussian process with the NNGP kernel."""

import numpy as np

from widthwise.bayes.problem import Problem, TheoryPosterior
from widthwise.core.arrays import Floats
from widthwise.core.limits import require_host_memory
from widthwise.core.linalg import KernelSolver
from widthwise.core.results import Moments
from widthwise.prior.kernels import kernel_diagonals, nngp


def require_room(problem: Problem, test_rows: int) -> None:
    """Refuse a kernel that cannot fit in memory beside a block of so many test rows."""
    # Without noise, a singular kernel needs a basis of its span beside the factor.
    matrices = 1.2 if problem.noise else 4.0
    require_host_memory(
        "The posterior", len(problem.x), lambda rows: rows * (matrices * rows + 3 * test_rows)
    )


class InfiniteWidth(TheoryPosterior):
    """With C = K + noise I: mean k.C^-1 y, covariance K_test - k.C^-1 k."""

    method = "infinite"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        require_room(problem, self._block_rows)
        self.solver = KernelSolver(nngp(problem.net, problem.x), problem.noise, overwrite=True)
        self._white_targets = self.solver.whiten(problem.targets)
        self.log_evidence = self.solver.log_density(problem.targets)

    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        net, x = self._problem.net, self._problem.x
        white = self.solver.whiten(nngp(net, x_test, x).T)
        variance = kernel_diagonals(net, x_test).nngp - np.einsum("at,at->t", white, white)
        return Moments(
            white.T @ self._white_targets,
            np.maximum(variance, 0.0)[:, None],  # only rounding takes it below
            nngp(net, x_test) - white.T @ white if covariance else None,
        )
