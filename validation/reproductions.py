"""The slides' claims whose reproductions are too slow for the tests."""

import sys

import widthwise as ww

NAMES = ("interpolation", "end-of-training", "residual-connections", "coupling-growth")
MISPRINTS = [0, 1]  # the first two claims of interpolation

if __name__ == "__main__":
    print("## The slides' claims\n\n| claim | measured | verdict |\n|---|---|---|")
    claims = [claim for name in NAMES for claim in ww.studies.reproduce(name).claims]
    for claim in claims:
        print(f"| {claim.statement} | {claim.measured} | {claim.verdict} |")
    sys.exit([index for index, claim in enumerate(claims) if not claim.holds] != MISPRINTS)
