"""Chains that start at exact draws stay exact, however poor the mixture. Wrong variants do not."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from scipy import special, stats

from ddhmc_jax._jax.control import cast, choose, pick, take_row
from ddhmc_jax.mcmc import folding, gibbs, informed, integrators, transition
from ddhmc_jax.mcmc.density import Layout, target_of, trace_density
from ddhmc_jax.mcmc.discrete import Categorical, Group, Informed, discrete_log_prob
from ddhmc_jax.mcmc.hierarchy import Groups, Hierarchy, Splines
from ddhmc_jax.mcmc.noise import draw_noise
from ddhmc_jax.mcmc.proposal import Proposal, Tuning
from ddhmc_jax.mcmc.reparameterisation import Bins, Circles, LowRank, inward, reparameterised
from ddhmc_jax.mcmc.responsibility import log_students, responsibility
from ddhmc_jax.mcmc.symmetries import Axes, Blocks, Permutation
from ddhmc_jax.mcmc.transports import Affine

CHAINS, STEPS, LEVEL = 12_000, 60, 1e-4
WEIGHTS = np.array([0.1, 0.2, 0.3, 0.4])
MEANS = np.array([[-1.5, 0.0], [0.0, 1.0], [1.0, -1.0], [1.5, 1.5]])
SDS = np.array([[0.4, 1.0], [1.2, 0.5], [0.6, 0.6], [0.9, 0.3]])
EDGES = np.array([-np.inf, -1.0, 0.3, 1.3, np.inf])


def poor_mixture(discrete, screened=False):
    """Wrong places, shapes and weights; coarse steps; both kinds of local move; one empty row."""
    centers = np.array([[0.0, 0.0], [-1.0, 1.0], [1.5, 0.0], [0.0, -1.5], [0.0, 0.0]])
    scales = np.array(
        [[3, 0, 0, 3], [1, 0.5, 0, 0.5], [0.5, 0, -0.6, 1.4], [1, 0, 0, 0.6], [1, 0, 0, 1]]
    )
    scales = scales.reshape(5, 2, 2)
    tuning = Tuning(
        step_size=np.array([0.4, 0.6, 0.12, 0.7, 1.0]),
        switch_time=np.array([0.0, 0.7, 0.9, 1.5, 0.0]),
        uses_nuts=np.array([True, False, False, True, True]),
        borrows=np.array([True, False, False, False, False]),
    )
    shares = np.array([[1, 1, 1, 1], [6, 1, 2, 1], [1, 5, 1e-3, 3], [1, 1, 7, 1], [1, 1, 1, 1]])
    distribution = Categorical(np.log(shares / shares.sum(1, keepdims=True))[:, None])
    group = Group(np.zeros(1, int), np.zeros(1, int), np.full(1, 4.0), None, None)
    mixture = Proposal(
        np.append(np.log([0.1, 0.4, 0.3, 0.2]), -np.inf),
        Affine(centers, scales, np.linalg.inv(scales), np.linalg.slogdet(scales)[1]),
        tuning,
        np.zeros((5, int(discrete)), int),
        *(((distribution,), (group,)) if discrete else ()),
    )
    if screened:
        mixture = informed.guided(mixture, np.log([5, 1, 1, 3]), np.array([3.0, -2.0, 1.0, 0.0]))
    return jax.tree.map(jnp.asarray, mixture)


def logdensity(position):
    x, d = position
    terms = jnp.log(WEIGHTS) + norm.logpdf(x, MEANS, SDS).sum(1)
    return terms[d[0]] if d.size else jax.nn.logsumexp(terms)


def drift(discrete, steps=STEPS, mixture=None, kernel=transition.transition, maps=()):
    """The chi-square p-value and total variation of where the chains end, on a grid of cells."""
    rng = np.random.default_rng(0)
    part = rng.choice(4, CHAINS, p=WEIGHTS)
    x, d = rng.normal(MEANS[part], SDS[part]), part[:, None][:, : int(discrete)]
    layout, mixture = Layout((x[0], d[0])), mixture or poor_mixture(discrete)
    mixture = jax.tree.map(jnp.asarray, cast(mixture, layout.dtype))
    # Any function of x can stand for the effects' prior.
    density = trace_density(
        layout,
        lambda at: {"terms": logdensity(at), "gaussian": -jnp.exp(at[0][:1] / 2) * at[0][1] ** 2},
    )
    maps = cast(maps, layout.dtype)
    inner = reparameterised(density, maps)

    def chain(start):
        key, target = start[0], target_of(inner)
        point = target.point(*inward(maps, density, *layout.split(start[1:])))

        def step(index, point):
            noise = draw_noise(jax.random.fold_in(key, index), mixture)
            return kernel(noise, point, target, mixture)[0]

        end = jax.lax.fori_loop(0, steps, step, point)[:2]
        return inner.bind("outer")(*end)[:2] if maps else end

    keys = jax.random.split(jax.random.key(0), CHAINS)
    end, d = jax.jit(lambda *starts: jax.lax.map(chain, starts))(keys, x, d)
    assert np.mean(np.abs(end - x).sum(1) > 0.3) > 0.8, "the chains must move"

    margins = np.diff(special.ndtr((EDGES - MEANS[..., None]) / SDS[..., None]))
    exact = np.einsum("k,ki,kj->kij", WEIGHTS, margins[:, 0], margins[:, 1])
    exact = exact.ravel() if discrete else exact.sum(0).ravel()
    cells = (np.digitize(end, EDGES) - 1) @ [4, 1] + 16 * np.asarray(d).sum(1)
    found, expected = np.bincount(cells, minlength=exact.size), CHAINS * exact
    big = expected > 10
    found, expected = (
        np.append(a[big], a[~big].sum()) if not big.all() else a for a in (found, expected)
    )
    return stats.chisquare(found, expected).pvalue, np.abs(found - expected).sum() / (2 * CHAINS)


@pytest.mark.parametrize("discrete", [False, True], ids=["continuous", "mixed"])
def test_the_transition_is_invariant(discrete, precision):
    assert drift(discrete)[0] > LEVEL


def test_the_transition_without_nuts_is_invariant():
    assert drift(False, kernel=partial(transition.transition, with_nuts=False))[0] > LEVEL


def screened_jumps_alone(monkeypatch):
    """Sweeps would repair much of the harm that a wrong screen does."""
    monkeypatch.setattr(
        transition, "sweep", lambda _, __, ___, x, d, value, *rest: (d, value, 0, 0)
    )
    return {"mixture": poor_mixture(True, screened=True), "steps": STEPS}


def test_the_screened_transition_is_invariant(monkeypatch):
    assert drift(True, mixture=poor_mixture(True, screened=True))[0] > LEVEL
    assert drift(True, **screened_jumps_alone(monkeypatch))[0] > LEVEL


def the_second_test_ignores_the_screen(monkeypatch):
    monkeypatch.setattr(transition, "delayed", lambda u, ratio: (gibbs.delayed(u, ratio)[0], u))
    return screened_jumps_alone(monkeypatch)


def informed_draws_count_as_symmetric(monkeypatch):
    monkeypatch.setattr(Informed, "log_prob", lambda *_: 0.0)
    return {"mixture": poor_mixture(True, screened=True)}


def an_informed_draws_screen_is_not_undone(monkeypatch):
    right = gibbs.delayed
    monkeypatch.setattr(gibbs, "delayed", lambda u, ratio: (right(u, ratio)[0], u))
    return {"mixture": poor_mixture(True, screened=True)}


def q_differs_at_the_two_ends(monkeypatch):
    def wrong(mixture, d, goal_d):
        one_row = mixture._replace(log_weights=jnp.log(jnp.eye(5)[2]))
        return informed.surrogate_excess(mixture, goal_d) - informed.surrogate_excess(one_row, d)

    monkeypatch.setattr(transition, "surrogate_log_ratio", wrong)
    return screened_jumps_alone(monkeypatch)


def unnormalised_r(monkeypatch):
    def wrong(proposal, x, d):
        terms = (
            proposal.log_weights + discrete_log_prob(proposal.groups, proposal.distributions, d)[0]
        )
        right, total = (
            responsibility(proposal, x, d),
            jax.nn.logsumexp(terms + log_students(proposal, x)),
        )
        return right._replace(log_correction=right.log_correction + total)

    monkeypatch.setattr(transition, "responsibility", wrong)


def no_change_of_volume(monkeypatch):
    def wrong(proposal, x, d):
        right = responsibility(proposal, x, d)
        return right._replace(log_correction=right.log_correction - proposal.transports.log_det)

    monkeypatch.setattr(transition, "responsibility", wrong)


def jumps_depend_on_the_state(_):
    def wrong(noise, point, *rest):
        never = noise.thresholds.at[0].set(jnp.inf)
        thresholds = jnp.where(point.x[0] > 0.5, never, noise.thresholds)
        return transition.transition(noise._replace(thresholds=thresholds), point, *rest)

    return {"kernel": wrong}


def _second_leg_copies(monkeypatch, field):
    def wrong(*args):
        path = integrators.jump_path(*args)
        return path._replace(second=path.second._replace(**{field: getattr(path.first, field)}))

    monkeypatch.setattr(transition, "jump_path", wrong)


def jump_keeps_the_old_step_size(monkeypatch):
    _second_leg_copies(monkeypatch, "step_size")


def jump_keeps_the_old_length(monkeypatch):
    _second_leg_copies(monkeypatch, "num_points")


def unnormalised_g(_):
    mixture = poor_mixture(discrete=True)
    scaled = (
        mixture.distributions[0].log_probs + jnp.log(jnp.array([1, 3, 0.5, 1, 1]))[:, None, None]
    )
    return {"mixture": mixture._replace(distributions=(Categorical(scaled),))}


def second_half_keeps_d(monkeypatch):
    def wrong(target, transports, path, start, momentum):
        d = jnp.where(path.first.component == path.second.component, start.d, path.second.d)
        kept = path._replace(second=path.second._replace(d=d))
        move = integrators.split_move(target, transports, kept, start, momentum)
        return move._replace(point=move.point._replace(d=path.second.d))

    monkeypatch.setattr(transition, "split_move", wrong)


def nuts_and_sweep_share_one_test(_):
    def wrong(draws, point, target, mixture):
        before = responsibility(mixture, *point[:2])
        k = pick(before.log_prob, draws.choices[0])
        d = transition.sweep(target, mixture.groups, (4,), *point[:3], draws.for_sweep).d
        transport, start = take_row(mixture.transports, k), target.point(point.x, d)
        step = jnp.asarray(0.4, point.x.dtype)
        end = transition.nuts_move(
            target, transport, step, start, draws.momenta[0], draws.for_nuts
        ).point
        change = responsibility(mixture, *end[:2]).log_prob - before.log_prob
        return choose(jnp.log(draws.thresholds[0]) < change[k], end, point), None

    return {"kernel": wrong, "steps": STEPS}


@pytest.mark.parametrize(
    ("mistake", "discrete"),
    [
        (unnormalised_r, False),
        (no_change_of_volume, False),
        (jumps_depend_on_the_state, False),
        (jump_keeps_the_old_step_size, False),
        (jump_keeps_the_old_length, False),
        (unnormalised_g, True),
        (the_second_test_ignores_the_screen, True),
        (informed_draws_count_as_symmetric, True),
        (an_informed_draws_screen_is_not_undone, True),
        (q_differs_at_the_two_ends, True),
        (second_half_keeps_d, True),
        (nuts_and_sweep_share_one_test, True),
    ],
)
def test_a_wrong_variant_is_caught(mistake, discrete, monkeypatch):
    assert drift(discrete, **({"steps": 20} | (mistake(monkeypatch) or {})))[0] < LEVEL


def false_symmetries(discrete):
    """A swap of the two coordinates, and two blocks. Neither leaves the density unchanged."""
    ints, none = np.zeros((1, int(discrete)), int), np.zeros(int(discrete), int)
    swap = Permutation(
        Axes(np.array([[0, 1]]), np.ones((1, 2), int)),
        Axes(ints, ints),
        np.zeros((0, 1), int),
        none > 0,
        none,
        features=np.array([[0], [1]]),
        centers=np.array([[1.0], [-0.5]]),
        widths=np.array([[0.5], [1.0]]),
        unsigned=np.zeros(1, bool),
        turns=np.array([1, 0]),
    )
    blocks = Blocks(
        owners=np.arange(2),
        signs=np.array([[1.0, 1], [-1, 1]]),
        shifts=np.array([[0, 0], [0.4, -1.5]]),
        log_weights=np.log([[0.7, 0.3], [0.4, 0.6]]),
        center=np.array([1.0, 0.8]),
        widths=np.array([0.6, 0.7]),
        is_exact=np.zeros(2, bool),
        group=Group(np.arange(2), np.zeros(2, int), np.full(2, 2.0), None, None),
    )
    return poor_mixture(discrete)._replace(folded=(swap, blocks))


@pytest.mark.parametrize("discrete", [False, True], ids=["continuous", "mixed"])
def test_symmetry_moves_and_block_jumps_are_invariant(discrete):
    assert drift(discrete, 30, false_symmetries(discrete))[0] > LEVEL


def moves_ignore_the_frames_rule(monkeypatch):
    monkeypatch.setattr(transition, "unfold", lambda *arguments: (None, None, 0.0))


def frames_are_the_likeliest(monkeypatch):
    right = folding.draw_frames
    monkeypatch.setattr(folding, "draw_frames", lambda *arguments: right(*arguments[:3], None))


def permutations_are_never_refused(monkeypatch):
    monkeypatch.setattr(folding, "choose", lambda accepted, new, old: new)


def block_jumps_ignore_the_frames_rule(monkeypatch):
    right = folding.over_options

    def wrong(*arguments):
        target = right(*arguments)
        return target._replace(term_arrays=lambda *at: target.term_arrays(*at)[:-2])

    monkeypatch.setattr(folding, "over_options", wrong)


@pytest.mark.parametrize(
    "mistake",
    [
        moves_ignore_the_frames_rule,
        frames_are_the_likeliest,
        permutations_are_never_refused,
        block_jumps_ignore_the_frames_rule,
    ],
)
def test_a_wrong_symmetry_move_is_caught(mistake, monkeypatch):
    mistake(monkeypatch)
    assert drift(False, 10, false_symmetries(False))[0] < LEVEL


ONE, FIRST = np.ones(1), np.zeros(1, int)
MAPS = {
    "hierarchy": Hierarchy(
        parts=(Groups(np.ones((1, 1), int), np.full((1, 1, 1), 0.3)),),
        border=Groups(np.zeros((1, 0), int), np.zeros((1, 0, 0))),
        coupling=np.zeros((1, 1, 0)),
        sites=ONE,
        center=np.array([0.2, 0.5]),
        anchor=np.zeros(0, int),
        slope=np.array([0, 0.4]),
        scales=FIRST,
        log_gains=0.5 * ONE,
        drifts=np.array([[0, 0.3]]),
        splines=Splines(-4 * ONE, np.linspace(1.5, 0.4, 9)[None]),
    ),
    "circle": Circles(FIRST, 0.3 * ONE, ONE < 0),
    "bins": Bins(FIRST, 0.2 * ONE, ONE, np.asarray(4)),
    "low rank": LowRank(np.ones(2), np.array([0.7, 1.2]), np.array([[0.6, 0.8]]), 2 * ONE),
}


def drift_under(name):
    return drift(False, 20, poor_mixture(discrete=name == "bins"), maps=(MAPS[name],))[0]


@pytest.mark.parametrize("name", MAPS)
def test_a_change_of_variables_is_invariant(name):
    assert drift_under(name) > LEVEL


@pytest.mark.parametrize("name", ["hierarchy", "circle", "bins"])
def test_a_change_of_variables_with_half_its_jacobian_is_caught(name, monkeypatch):
    right = type(MAPS[name]).forward

    def wrong(*arguments):
        x, d, log_det = right(*arguments)
        return x, d, log_det / 2

    monkeypatch.setattr(type(MAPS[name]), "forward", wrong)
    jax.clear_caches()
    assert drift_under(name) < LEVEL
    jax.clear_caches()
