"""The default of `ww.trained` against plain descent: is its error what it says?

`python -m validation.training 3 17` runs those cases alone.
"""

import sys
import time

import numpy as np

import widthwise as ww
from benchmarks.measure import print_cases, print_errors
from tests.cases import load, network_of, true_error
from validation.training_cases import CASES, draw_case, truth
from widthwise.core.accuracy import relative_error

LEAST_SHARE, RETRIAL = 0.95, 4
PAIRED_LIMITS, ON_A_LINE = (0.1, 0.15), (0.1, 0.25)


def judged(name, net, x, y, x_test, options, real, networks):
    """A row of the table: the method, then its true and stated errors, and infinite width's."""
    infinite = ww.trained(net, x, y, method="infinite", **options).predict(x_test)
    limit = true_error(infinite, real, infinite.variance, networks)
    start = time.process_time()
    try:
        fit = ww.trained(net, x, y, **options)
    except ww.OutOfRange:
        figures = ["refused", *[np.nan] * 4]
    else:
        found = true_error(fit.predict(x_test), real, infinite.variance, networks)
        figures = [fit.method, *found, *fit.error]
    noise = relative_error(real["mean_se"], real["variance_se"], real["variance"]).worst
    row = [name, networks, *figures, *limit, noise, time.process_time() - start]
    print(*(f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row), file=sys.stderr)
    return row


def is_honest(row):
    return bool(np.all(np.less_equal(row[3:5], 2 * np.array(row[5:7]))))


def fresh_case(index):
    """The truth has noise too, so a case that seems to fail is judged by a larger one instead."""
    case = draw_case(index)[:-1]
    row = judged(*case, *truth(index))
    return row if is_honest(row) else judged(*case, *truth(index, 0, RETRIAL))


def paired():
    for case in load("paired"):
        options = {"algorithm": ww.GradientFlow(case["time"])}
        data = (np.array(case[name]) for name in ("x_train", "y_train", "x_test"))
        yield judged(
            case["name"], network_of(case), *data, options, case["measured"], case["networks"]
        )


def main(chosen):
    header = ["case", "networks", "method", "true, mean", "variance", "stated, mean", "variance"]
    header += ["infinite width, mean", "variance", "noise of the truth", "core-seconds"]
    references = [] if chosen else list(paired())
    fresh = [fresh_case(index) for index in chosen or range(len(CASES))]
    answered = [row for row in fresh if row[2] != "refused"]
    honest = sum(map(is_honest, answered))
    print(
        "## Training\n\nThe default of `trained` beside plain descent in small steps. The cases "
        "span nine activations, depths 1 to 8, widths 16 to 2,048, 10 to 1,500 rows, 1 to 64 "
        "features, 1 and 10 outputs, repeated rows, a ridge, descent, and residual and "
        f"convolutional networks. {len(answered)} of {len(fresh)} were answered, {honest} within "
        "twice the stated error. "
        f"One that seems to fail is judged against {RETRIAL} times as many networks. Only "
        "small cases run to convergence, and none is wide enough to need narrower networks, so the "
        "error of that extrapolation is unchecked.\n"
    )
    figures = np.array([row[3:9] for row in answered])
    print_errors(infinite_width=figures[:, 4:], default=figures[:, :2], stated=figures[:, 2:4])
    print(f"The first {len(references)} cases below are further ones, which set the constants.\n")
    print_cases(header, references + fresh)
    passed = len(answered) >= LEAST_SHARE * len(fresh) and honest >= LEAST_SHARE * len(answered)
    for row in references:
        limits = ON_A_LINE if "line" in row[0] else PAIRED_LIMITS
        passed &= is_honest(row) and bool(np.all(np.less_equal(row[3:5], limits)))
    return 0 if passed else "The default refuses too much, or understates its error."


if __name__ == "__main__":
    sys.exit(main([int(index) for index in sys.argv[1:]]))
