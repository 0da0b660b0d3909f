"""The evidence's error and the honesty of its standard error, over 50 independent chains.

python -m tests.benchmarks.evidence
"""

import numpy as np

from tests.benchmarks.harness import print_header, print_row
from tests.problems.known_evidence import EVIDENCES
from tests.test_evidence import independent_estimates

if __name__ == "__main__":
    print_header(
        "Model", "Worst error", "Mean standard error", "Error / standard error, rms", "Within 2"
    )
    for name, build in EVIDENCES.items():
        model, exact = build()
        values, reported = np.transpose(list(independent_estimates(model, 50, draws=3000)))
        scores = (values - exact) / reported
        rms = np.sqrt(np.mean(scores**2))
        print_row(name, np.abs(values - exact).max(), reported.mean(), rms, np.sum(abs(scores) < 2))
