"""Real one-mode posteriors, against posteriordb's reference draws."""

import numpy as np
import pytest

from tests.helpers import draws_of, sample
from tests.problems import posteriordb
from tests.problems.data import needs_data


@needs_data
@pytest.mark.parametrize("name", posteriordb.BUILDERS)
def test_means_and_sds(name, float64):
    mcmc = sample(posteriordb.model(name), warmup=1000, draws=12_000)
    for site, reference in posteriordb.reference(name).items():
        draws, sd = draws_of(mcmc, site), reference.std((0, 1))
        np.testing.assert_array_less(abs(draws.mean((0, 1)) - reference.mean((0, 1))), 0.1 * sd)
        np.testing.assert_allclose(draws.std((0, 1)), sd, rtol=0.1)
    assert mcmc.sampler.proposal.num_modes == 1
    assert mcmc.get_extra_fields()["jump_accepted"].mean() < 0.02
