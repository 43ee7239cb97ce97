"""The default posterior where networks learn features: `python -m validation.guided [NAME ...]`.

A name is that of a case, or "evidence". Exact chains' answers are kept between runs.
"""

import argparse
import sys
import time
from typing import NamedTuple

import numpy as np

import widthwise as ww
from benchmarks.measure import print_table
from tests.cases import errors
from validation.cache import cached
from validation.guided_cases import CASES, Case, exact_chains

ANSWERED, COVERED = 0.9, 0.95
LARGE_ERROR = 0.1
EVIDENCE_CASES = {
    "linear": Case(ww.MLP(3, 16, "linear", output_scale=0.3), "teacher", 40, 0.1, 32),
    "linear-quiet": Case(ww.MLP(4, 32, "linear"), "teacher", 24, 0.001, 64),
    **{name: CASES[name] for name in ("relu-ten-rows", "gelu-deep", "softplus", "repeats")},
}


class Outcome(NamedTuple):
    """Errors are of the mean and the variance; `true` is None if exact chains did not mix."""

    method: str
    seconds: float
    stated: np.ndarray | None = None
    true: np.ndarray | None = None

    @property
    def honest(self):
        if self.stated is None:
            return True
        if self.true is None:
            return self.stated.max() > LARGE_ERROR
        return (self.true < 2 * self.stated).all()


def outcome(case, seed):
    (x, y, x_test), start = case.arrays(seed), time.process_time()
    try:
        found = ww.posterior(case.net, x, y, noise=case.noise, seed=seed).predict(x_test)
    except ww.OutOfRange:
        return Outcome("refused", time.process_time() - start)
    seconds, real = time.process_time() - start, exact_chains(case, seed)
    return Outcome(found.method, seconds, np.array(found.error), real and errors(found, vars(real)))


def predictions(names, seed):
    outcomes, rows = [], []
    for name in names:
        outcomes.append(found := outcome(CASES[name], seed))
        pairs = ("-" if pair is None else "{:.3f}, {:.3f}".format(*pair) for pair in found[2:])
        rows.append([name, found.method, *pairs, found.seconds])
        print(*rows[-1], file=sys.stderr)
    print_table(["case", "method", "stated", "true", "processor seconds, cold"], rows)
    answered = [each for each in outcomes if each.stated is not None]
    judged = [each for each in answered if each.true is not None]
    covered = sum(each.honest for each in judged)
    print(
        f"{len(answered)} of {len(outcomes)} were answered. In {covered} of the {len(judged)} that "
        "exact chains could judge, the true error is under twice the stated one.\n"
    )
    unmixed = all(each.honest for each in answered if each.true is None)
    return (
        unmixed and len(answered) >= ANSWERED * len(outcomes) and covered >= COVERED * len(judged)
    )


@cached
def true_evidence(case, seed):
    """The exact integral for a linear network, and otherwise annealing with exact chains."""
    x, y, _ = case.arrays(seed)
    learn = ww.posterior if case.net.is_deep_linear else ww.simulate.posterior
    fit = learn(case.net, x, y, noise=case.noise)
    return fit.log_evidence, fit.log_evidence_se


def evidence(seed):
    rows = []
    for name, case in EVIDENCE_CASES.items():
        question = case.net, *case.arrays(seed)[:2]
        fit = ww.posterior(*question, noise=case.noise, method="guided", seed=seed)
        true, error = true_evidence(case, seed)
        limit = ww.posterior(*question, noise=case.noise, method="infinite").log_evidence
        gap = (fit.log_evidence - true) / np.hypot(fit.log_evidence_se, error)
        cells = f"{true:.2f} ± {error:.2f}", f"{fit.log_evidence:.2f} ± {fit.log_evidence_se:.2f}"
        rows.append([name, f"{limit:.2f}", *cells, float(gap)])
        print(*rows[-1], file=sys.stderr)
    print_table(["case", "infinite width", "exact, or annealed", "guided", "gap, in errors"], rows)
    return all(abs(row[-1]) < 3 for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*CASES, "evidence"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.names) - {*CASES, "evidence"}:
        parser.error(f"unknown: {', '.join(unknown)}; choose from evidence, {', '.join(CASES)}")
    print("## The posterior where networks learn features\n")
    names = [name for name in options.names if name in CASES]
    passed = not names or predictions(names, options.seed)
    return ("evidence" not in options.names or evidence(options.seed)) and passed


if __name__ == "__main__":
    sys.exit(not main())
