"""scikit-learn's estimator checks, with default settings."""

import sys
from collections import Counter

from sklearn.utils.estimator_checks import check_estimator

import widthwise.sklearn as estimators
from benchmarks.measure import print_table

if __name__ == "__main__":
    rows = []
    for name in estimators.__all__:
        results = check_estimator(getattr(estimators, name)(), on_fail=None, on_skip=None)
        failed = [
            f"{r['check_name']}: {r['exception']}" for r in results if r["status"] == "failed"
        ]
        counts = Counter(result["status"] for result in results)
        rows.append([name, counts["passed"], counts["skipped"], "; ".join(failed)])
    print("## scikit-learn's checks\n")
    print_table(["estimator", "passed", "skipped", "failed"], rows)
    sys.exit(any(row[-1] for row in rows))
