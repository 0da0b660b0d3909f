"""The search's parts and warm-up's, each alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import multivariate_normal, norm

import ddhmc_jax as dd
from ddhmc_jax._jax.program import Program
from ddhmc_jax.adaptation import config
from ddhmc_jax.adaptation.metric import moments_of, observe, refit
from ddhmc_jax.adaptation.step_size import update_step_sizes
from ddhmc_jax.adaptation.weights import update_weights
from ddhmc_jax.adaptation.windows import pooled_schedule
from ddhmc_jax.mcmc.proposal import Tuning
from ddhmc_jax.mcmc.transports import dense, diagonal
from ddhmc_jax.sampling.logdensity import prepare
from ddhmc_jax.search.batched import BatchedDensity, Rows
from ddhmc_jax.search.build import unseen_mass
from ddhmc_jax.search.dependence import Domain
from ddhmc_jax.search.driver import Plan, search
from ddhmc_jax.search.gaussian_fit import Fitter
from ddhmc_jax.search.lbfgs import Directions, LineSearch, lbfgs
from ddhmc_jax.search.meanfield import fit_meanfield

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("float64")]
NO_DISCRETE = np.zeros(0, np.int32)


def batched(logdensity, position, **options):
    model = prepare(logdensity, position, 0, **options)[0]
    return model, BatchedDensity(model)


def rows_of(x):
    return Rows(np.array(x, float), np.zeros((len(x), 0), np.int32))


def test_directions_match_the_dense_bfgs_update():
    rng, lanes = np.random.default_rng(0), np.ones(1, bool)
    curvature, directions = np.cov(rng.normal(size=(4, 9))), Directions(1, 4)
    steps = rng.normal(size=(3, 4))
    last = curvature @ steps[-1]
    inverse = np.eye(4) * (steps[-1] @ last) / (last @ last)
    for step in steps:
        change = curvature @ step
        directions.remember(lanes, step[None], change[None])
        away = np.eye(4) - np.outer(step, change) / (step @ change)
        inverse = away @ inverse @ away.T + np.outer(step, step) / (step @ change)
    np.testing.assert_allclose(directions.at(lanes, steps[:1])[0], inverse @ steps[0])


def test_the_line_search_brackets_a_parabolas_top():
    tops, line = np.array([1e-3, 1.0, 500.0]), LineSearch(3)
    line.begin(np.ones(3, bool), tops)
    accepted = np.full(3, np.nan)
    for _ in range(8):
        step = line.step
        rose, flat = line.judge(tops * step - step**2 / 2, tops - step, np.zeros(3))
        accepted = np.where(np.isnan(accepted) & rose & flat, step, accepted)
    assert np.all((accepted > 0.1 * tops) & (accepted < 2 * tops))


def test_more_starts_than_lanes_reach_rosenbrocks_peak_despite_a_constant():
    _, density = batched(
        lambda x: 1e4 - 100 * (x[1] - x[0] ** 2) ** 2 - (1 - x[0]) ** 2, np.zeros(2)
    )
    starts = np.random.default_rng(0).normal(size=(3 * density.width, 2))
    starts[5] = np.nan
    with np.errstate(all="ignore"):
        x, values = lbfgs(density, rows_of(starts), np.ones(2))
    assert values[5] == -np.inf
    assert np.mean(np.abs(x - 1).max(1) < 0.02) > 0.95


def test_a_fit_recovers_a_gaussian_and_its_mass():
    covariance = np.array([[4.0, 0.19], [0.19, 0.01]])
    _, density = batched(
        lambda x: 3 + multivariate_normal.logpdf(x, np.ones(2), covariance), np.zeros(2)
    )
    fitter = Fitter(density, np.random.default_rng(0))
    fit = fitter.refine(fitter.at_peak(Rows(np.ones(2), NO_DISCRETE), np.ones(2)), True, -np.inf)
    np.testing.assert_allclose(fit.transport.scale @ fit.transport.scale.T, covariance, rtol=1e-4)
    np.testing.assert_allclose([fit.elbo, fit.log_mass], 3, atol=1e-4)


def test_a_variational_fit_stays_out_of_a_funnels_neck():
    _, density = batched(
        lambda x: norm.logpdf(x[0], 0, 3) + norm.logpdf(x[1:], 0, jnp.exp(x[0] / 2)).sum(),
        np.zeros(10),
    )
    fits = fit_meanfield(
        density, rows_of(np.ones((4, 10))), np.full(10, 0.1), np.random.default_rng(0)
    )
    assert all(abs(fit.center[0]) < 2 for fit in fits)  # The peak is at -40.


@pytest.mark.parametrize(("gap", "count"), [(1.2, 1), (6.0, 2)])
def test_peaks_merge_unless_a_valley_parts_them(gap, count):
    def logdensity(x):
        return jnp.logaddexp(norm.logpdf(x, -gap), 0.1 + norm.logpdf(x, gap))

    assert dd.find_proposal(jax.random.key(0), logdensity, 0.0).num_modes == count


def test_a_search_resumes_and_its_unseen_mass_falls():
    model, _ = batched(lambda x: jnp.logaddexp(norm.logpdf(x), norm.logpdf(x, 900.0, 0.1)), 0.0)
    found = search(model, Plan(num_starts=3))
    few = unseen_mass(found.found.modes())
    found.go_on(200)
    assert found.num_starts == 200 and unseen_mass(found.found.modes()) < few / 10
    found.climb_from(rows_of([[900.5]]))
    np.testing.assert_allclose(found.proposal().weights, 0.5, atol=0.01)


def test_a_chain_of_links_gets_two_colours():
    def terms(d):
        return -((d[1:] - 0.7 * d[:-1]) ** 2)

    model, _ = batched(terms, np.zeros(8, int), ranges=range(3))
    rng = np.random.default_rng(0)
    bases = Rows(np.zeros((4, 0)), rng.integers(3, size=(4, 8)))
    [group] = Domain(model.layout, range(3)).plan(lambda _, d: terms(d.T).T, bases, rng)
    np.testing.assert_array_equal(group.colours, np.arange(8) % 2)
    np.testing.assert_array_equal(group.owners, [[0, 2, 2, 4, 4, 6, 6], [1, 1, 3, 3, 5, 5, 7]])


@pytest.mark.parametrize("batch", [1, 40])
def test_step_sizes_meet_the_target_and_leave_idle_components_alone(batch):
    no = np.zeros(2, bool)
    tuning, counts = Tuning(np.array([1.5, 0.7]), np.zeros(2), no, no), np.zeros(2)
    for _ in range(800 // batch):
        acceptance = np.full(batch, np.exp(-3 * tuning.step_size[0] ** 2))
        tuning, counts = update_step_sizes(tuning, counts, np.zeros(batch, int), acceptance, 0.88)
    np.testing.assert_allclose(tuning.step_size, [(-np.log(0.88) / 3) ** 0.5, 0.7], rtol=0.02)


def test_weights_move_toward_the_visits_and_keep_their_floors():
    log_weights = np.append(np.log([0.01, 0.89, 0.1]), -np.inf)
    for _ in range(50):
        log_weights = update_weights(log_weights, np.full(20, 2), 1000)
    np.testing.assert_allclose(np.exp(log_weights), [0.01, 0.2, 0.79, 0], atol=0.015)


def test_moments_in_batches_are_those_of_the_whole():
    x, gradients = np.random.default_rng(0).normal(size=(2, 30, 3))
    whole, tuning = moments_of(x, gradients, True), Tuning(1.0, 0.0, np.False_, np.False_)
    moments = jax.tree.map(np.zeros_like, whole)
    for part in (slice(1), slice(1, 12), slice(12, 30)):
        moments = observe(
            moments, diagonal(np.zeros(3), np.ones(3)), tuning, x[part], gradients[part]
        )
    jax.tree.map(np.testing.assert_allclose, moments, whole)


def test_windows_double_and_leave_time_for_the_steps():
    ends, refits = np.array(list(pooled_schedule(1000))).T
    assert ends[-1] == 1000 and np.all(np.diff(ends) > 0)
    assert ends[refits == 1].tolist() == [13, 26, 53, 106, 212, 425, config.REFIT_SHARE * 1000]


def test_programs_share_code_only_if_it_is_the_same():
    def traced(function):
        return Program.trace(function, np.zeros(3))

    first, second = (traced(lambda x, c=c: jnp.sin(c * x).cumsum()) for c in (3.0, 4.0))
    assert first.code == second.code and first.fingerprint != second.fingerprint
    others = (
        lambda x: jnp.cos(3.0 * x).cumsum(),
        lambda x: jax.lax.cumsum(jnp.sin(3.0 * x), reverse=True),
        *(jax.jit(lambda x, c=c: np.full(3, c) * x) for c in (3.0, 4.0)),
        *(lambda x, c=c: jax.lax.scan(lambda s, v: (c * s + v, s), 0.0, x)[1] for c in (3.0, 4.0)),
    )
    programs = [first, *map(traced, others)]
    assert len({program.fingerprint for program in programs}) == len(programs)


def test_work_on_the_data_alone_stays_out_of_the_function():
    counts = np.arange(5.0)
    program = Program.trace(lambda x: x * jax.scipy.special.gammaln(jnp.asarray(counts) + 1), 1.0)
    assert "lgamma" not in str(jax.make_jaxpr(program.bind())(1.0))
    np.testing.assert_allclose(program.bind()(2.0), 2 * np.log([1, 1, 2, 6, 24]), atol=1e-12)


@pytest.mark.parametrize("angle", [0.0, 0.4, np.pi / 4])
def test_a_wall_gets_its_width_whatever_the_old_transports_axes(angle):
    """A normal beside an exponential, whose gradient is constant."""
    rng, rate = np.random.default_rng(0), 20.0
    x = np.c_[rng.normal(size=4000), rng.exponential(1 / rate, 4000)]
    gradients = np.c_[-x[:, 0], np.full(4000, -rate)]
    old = dense(
        np.zeros(2), np.cos(angle) * np.eye(2) + np.sin(angle) * np.array([[0, 1], [-1, 0]])
    )
    moments = moments_of(old.inverse(x), old.pullback(gradients), is_dense=True)
    new, _ = refit(old, Tuning(np.float64(0.3), 0.0, np.True_, np.False_), moments)
    np.testing.assert_allclose(np.linalg.norm(new.scale, axis=1), [1, 1 / rate], rtol=0.3)
