"""`widthwise predict`: predictions with error bars for a table."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from widthwise.cli import options, output
from widthwise.core.errors import InvalidInput

_WITH_A_MODEL = {"model", "test", "out", "plot", "json", "encoding", "decimal", "dates", "missing"}


def predict(
    context: Context,
    train: Annotated[
        Path | None, Argument(metavar="TRAIN.csv", help="The table to learn from.")
    ] = None,
    target: Annotated[list[str] | None, options.TARGET] = None,
    test: Annotated[
        Path | None,
        Option(metavar="TEST.csv", help="The rows to predict.  [default: a held-out fifth]"),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the predictions as CSV.")
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Save the model, learned from all the rows.")
    ] = None,
    model: Annotated[
        Path | None, Option(metavar="FILE", help="Predict with a saved model, without TRAIN.csv.")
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

    _require_one_source(context)
    output.check_destinations(table=out, picture=plot, model=save, inputs=(train, test, model))
    piped = output.is_standard_output(out)
    if piped and json:
        raise InvalidInput(f"--out {out} and --json would both write to standard output.")
    reading = classify, encoding, decimal, dates, missing or (), categorical or ()
    given = Instructions(target or (), ignore or (), *reading)
    table = read_training_table(train, given) if train else None
    testing = read_test_table(test, table.schema, given) if table and test else None

    from widthwise.cli import cautions
    from widthwise.cli.answers import answer, learn
    from widthwise.tables.fitting.settings import Settings
    from widthwise.tables.holding_out import hold_out
    from widthwise.tables.model_file import Saved, read_model, write_model

    if table is None:
        assert model and test
        learned, schema, *_ = read_model(model)
        testing, remarks = read_test_table(test, schema, given), []
    else:
        training, testing = (table, testing) if testing else hold_out(table, seed)
        network = depth, width, activation, psi, eta
        choices = {"noise": noise, "time": time, "tolerance": tolerance, "budget": budget}
        settings = Settings(learning, *network, method, seed=seed, **choices)  # type: ignore[arg-type]
        learned = learn(settings, training)
        remarks = training.remarks + cautions.about_training(training, learned)
    result = answer(learned, testing)
    output.remark(*dict.fromkeys(remarks + testing.remarks + result.remarks))
    if save and table:
        write_model(save, Saved(learned if test else learn(settings, table), table.schema))
        output.remark(f"Saved a model of all {len(table.x):,} rows to {save}.")
    if out:
        output.write_csv(out, *result.table())
    if plot:
        output.write_picture(plot, result.picture())
    if json:
        output.print_json(result.record())
    elif not piped:
        result.report(all_rows=test is not None and out is None)


def _require_one_source(context: Context) -> None:
    """A table with its target, or a saved model with nothing that would have changed it."""
    values = context.params
    if not values["model"]:
        if not (values["train"] and values["target"]):
            raise InvalidInput("Give TRAIN.csv and --target COL, or --model FILE and --test.")
        return
    if not values["test"]:
        raise InvalidInput("--model needs --test, with the rows to predict.")
    for name in values.keys() - _WITH_A_MODEL:
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE":
            option = "TRAIN.csv" if name == "train" else f"--{name}"
            raise InvalidInput(f"A saved model has learned already, so --model takes no {option}.")
