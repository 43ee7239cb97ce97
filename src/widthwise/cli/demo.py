"""`widthwise demo`: the main job on a real table."""

from pathlib import Path

from widthwise.cli import options, output


def demo(
    plot: options.Plot = Path("widthwise-demo.png"),
    json: options.Json = False,
    seed: options.Seed = 0,
) -> None:
    """Predict a built-in real table, and see what finite width changes."""
    from sklearn.datasets import load_diabetes

    from widthwise.cli.answers import answer
    from widthwise.cli.tables.table import hold_out, table_of
    from widthwise.studies.planning import Settings

    output.check_destinations(picture=plot)
    training, testing = hold_out(table_of(*load_diabetes(return_X_y=True), "progression"), seed)
    result = answer(Settings(seed=seed), training, testing)
    result.report()
