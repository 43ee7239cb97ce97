"""The default posterior where networks learn features: `python -m validation.guided [NAME ...]`.

A name is that of a case, "references" or "evidence". Exact chains' answers are kept between runs.
"""

import argparse
import sys
import time
from typing import NamedTuple

import numpy as np

import widthwise as ww
from benchmarks.measure import error_pair, print_cases, print_errors, print_table
from tests.cases import errors, load, network_of
from validation.cache import cached
from validation.guided_cases import CASES, Case, exact_chains

ANSWERED, COVERED = 0.9, 0.95
LARGE_ERROR, REFERENCE_LIMITS = 0.1, (0.1, 0.15)
HEADER = ["case", "method", "stated", "true", "processor seconds, cold"]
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
        rows.append([name, found.method, *map(error_pair, found[2:]), found.seconds])
        print(*rows[-1], file=sys.stderr)
    answered = [each for each in outcomes if each.stated is not None]
    judged = [each for each in answered if each.true is not None]
    covered = sum(each.honest for each in judged)
    print(
        "The cases span ten activations, depths 1 to 8, widths 32 to 2,048, 10 to 1,500 rows, 1 "
        "and 10 outputs, noise 0.001 to 0.5, and residual and convolutional networks. "
        f"{len(answered)} of {len(outcomes)} were answered. In {covered} of the {len(judged)} that "
        "exact chains could judge, the true error is under twice the stated one.\n"
    )
    print_errors(default=[each.true for each in judged], stated=[each.stated for each in judged])
    print_cases(HEADER, rows)
    unmixed = all(each.honest for each in answered if each.true is None)
    return (
        unmixed and len(answered) >= ANSWERED * len(outcomes) and covered >= COVERED * len(judged)
    )


def references(seed):
    rows, passed = [], True
    for case in load("proportional"):
        start, question = time.process_time(), (network_of(case), case["x_train"], case["y_train"])
        found = ww.posterior(*question, noise=case["noise"], seed=seed).predict(case["x_test"])
        true, seconds = errors(found, case["measured"]), time.process_time() - start
        rows.append([case["name"], found.method, *map(error_pair, (found.error, true)), seconds])
        passed &= (true < np.minimum(REFERENCE_LIMITS, 2 * np.array(found.error))).all()
    print("Beside the long chains of `tests/reference/proportional.json`:\n")
    print_table(HEADER, rows)
    return passed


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
    print("The log evidence of short chains:\n")
    print_table(["case", "infinite width", "exact, or annealed", "guided", "gap, in errors"], rows)
    return all(abs(row[-1]) < 3 for row in rows)


def main():
    others = {"references": references, "evidence": evidence}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*CASES, *others])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.names) - {*CASES, *others}:
        parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join([*others, *CASES])}")
    print("## The posterior\n\nThe default of `posterior` beside exact chains.\n")
    names = [name for name in options.names if name in CASES]
    passed = [not names or predictions(names, options.seed)]
    return all(passed + [others[name](options.seed) for name in options.names if name in others])


if __name__ == "__main__":
    sys.exit(not main())
