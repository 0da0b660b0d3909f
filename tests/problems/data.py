"""Other people's data sets are not part of the project. DDHMC_DATA names their folder."""

import os
from pathlib import Path

import pytest

needs_data = pytest.mark.skipif("DDHMC_DATA" not in os.environ, reason="DDHMC_DATA is not set")


def data_folder():
    return Path(os.environ["DDHMC_DATA"])
