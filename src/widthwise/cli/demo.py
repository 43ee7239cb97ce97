"""`widthwise demo`: the main job on a real table."""

from pathlib import Path

from widthwise.cli import options, output

_NARROW_WIDTH, _NARROW_ROWS, _DRAWS = 16, 40, 8000


def demo(
    plot: options.Plot = Path("widthwise-demo.png"),
    json: options.Json = False,
    seed: options.Seed = 0,
) -> None:
    """Predict a built-in real table, and see what finite width changes."""
    output.check_destinations(picture=plot)

    import numpy as np
    from sklearn.datasets import load_diabetes

    from widthwise.cli.answers import NumericAnswer, learn
    from widthwise.cli.comparison import Comparison
    from widthwise.plots import plot_predictions, plot_verification
    from widthwise.plots.canvas import new_figure
    from widthwise.tables.fitting.settings import Settings
    from widthwise.tables.holding_out import hold_out
    from widthwise.tables.reading.table import table_of

    x, y = load_diabetes(return_X_y=True)
    training, testing = hold_out(table_of(x, y, "progression"), seed)
    wide = NumericAnswer(learn(Settings(seed=seed), training), testing)
    if not json:
        print("1. Predicting a year's progression of diabetes from ten measurements")
        print("   (442 patients; Efron, Hastie, Johnstone and Tibshirani, 2004)\n")
        wide.report()
        print(
            "\n2. That network is infinitely wide. A narrow one behaves differently:\n",
            flush=True,
        )

    settings = Settings(width=_NARROW_WIDTH, seed=seed)
    narrow = Comparison(settings, training, testing, _NARROW_ROWS, _DRAWS, executor=None)
    if json:
        output.print_json(wide.record() | {"narrow": narrow.record()})
    else:
        narrow.report()

    if plot:
        figure, (left, *others) = new_figure(3)
        interval = np.column_stack([wide.lower, wide.upper])
        plot_predictions(
            wide.mean, wide.std, testing.y, interval=interval, name="progression", ax=left
        )
        left.set_title("Held-out patients, infinite width")
        for moment, ax in zip(("mean", "variance"), others, strict=True):
            plot_verification(narrow.result, moment, ax=ax)
            ax.set_title(f"Width {_NARROW_WIDTH}: the {moment} against real networks")
        output.write_picture(plot, figure)
