"""`widthwise predict`: predictions with error bars for a table."""

from pathlib import Path
from typing import Annotated

from typer import Option

from widthwise.cli import options, output
from widthwise.core.errors import InvalidInput


def predict(
    train: options.Train,
    target: options.Target,
    test: Annotated[
        Path | None,
        Option(metavar="TEST.csv", help="The rows to predict.  [default: a held-out fifth]"),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the predictions as CSV.")
    ] = None,
    plot: options.Plot = None,
    json: options.Json = False,
    depth: options.Depth = None,
    width: options.Width = None,
    activation: options.Activation = None,
    psi: options.Psi = None,
    eta: options.Eta = None,
    learning: options.Learning = "bayes",
    method: options.Method = "auto",
    tolerance: options.Tolerance = None,
    budget: options.Budget = None,
    noise: options.Noise = None,
    time: options.Time = None,
    seed: options.Seed = 0,
    ignore: options.Ignore = None,
    classify: options.Classify = False,
    encoding: options.Encoding = "utf-8",
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    missing: options.Missing = None,
    categorical: options.Categorical = None,
) -> None:
    """Predict a column of a table, with error bars."""
    from widthwise.tables.reading.columns import Instructions
    from widthwise.tables.reading.table import read_test_table, read_training_table

    output.check_destinations(table=out, picture=plot, inputs=(train, test))
    piped = output.is_standard_output(out)
    if piped and json:
        raise InvalidInput(f"--out {out} and --json would both write to standard output.")
    given = Instructions(
        target, ignore or (), classify, encoding, decimal, dates, missing or (), categorical or ()
    )
    training = read_training_table(train, given)
    testing = read_test_table(test, training.schema, given) if test else None

    from widthwise.cli.answers import answer
    from widthwise.tables.fitting.planning import Settings
    from widthwise.tables.holding_out import hold_out

    if testing is None:
        training, testing = hold_out(training, seed)
    network = depth, width, activation, psi, eta
    settings = Settings(
        learning,
        *network,
        method,
        noise=noise,
        time=time,
        tolerance=tolerance,
        budget=budget,
        seed=seed,
    )
    result = answer(settings, training, testing)
    output.remark(*dict.fromkeys(training.remarks + testing.remarks + result.remarks))
    if out:
        output.write_csv(out, *result.table())
    if plot:
        output.write_picture(plot, result.picture())
    if json:
        output.print_json(result.record())
    elif not piped:
        result.report(all_rows=test is not None and out is None)
