"""`widthwise verify`: infinite width, finite width and real networks side by side."""

from typing import Annotated

from typer import Option

from widthwise.cli import options, output


def verify(
    train: options.Train,
    target: options.Target,
    rows: Annotated[
        int | None, Option(min=2, help="Training rows to sample.  [default: all, if affordable]")
    ] = None,
    samples: Annotated[
        int | None,
        Option(min=4, help="Real networks, or posterior draws.  [default: 20 seconds' worth]"),
    ] = None,
    scheduler: options.Scheduler = None,
    plot: options.Plot = None,
    json: options.Json = False,
    depth: options.Depth = None,
    width: Annotated[int, Option(help="Neurons in each hidden layer.")] = 64,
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
    """Check the finite-width answer against real networks, on a table."""
    from widthwise.core.executors import dask_executor
    from widthwise.tables.reading.columns import Instructions
    from widthwise.tables.reading.table import read_training_table

    output.check_destinations(picture=plot, inputs=(train,))
    given = Instructions(
        target, ignore or (), classify, encoding, decimal, dates, missing or (), categorical or ()
    )
    table = read_training_table(train, given)

    with dask_executor(scheduler) as executor:
        from widthwise.cli.comparison import Comparison
        from widthwise.tables.fitting.settings import Settings
        from widthwise.tables.holding_out import hold_out

        training, testing = hold_out(table, seed)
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
        result = Comparison(settings, training, testing, rows, samples, executor)
    output.remark(*training.remarks, *result.remarks)
    if plot:
        output.write_picture(plot, result.picture())
    if json:
        output.print_json(result.record())
    else:
        result.report()
