"""DTW against a plain table, and the faults that users report in other libraries."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ddhmc_jax as dd
from tests.problems.plain_features import plain_angle, plain_dtw

rng = np.random.default_rng(0)
RULES = [{}, {"band": 2}, {"ends": "free"}, {"ends": "free", "steps": "asymmetric"}]
RULES += [{"steps": "asymmetric", "band": 3}]


def walks(lengths, *frame):
    rng = np.random.default_rng(0)
    return [rng.normal(size=(length, *frame)).cumsum(0) for length in lengths]


def squares(a, b):
    return ((a[:, None] - b) ** 2).reshape(len(a), len(b), -1).sum(-1)


@pytest.mark.parametrize("options", RULES, ids=str)
def test_every_formulation_agrees_with_the_table(float64, options):
    series = walks((1, 5, 10, 37, 64, 50))
    expected = np.sqrt([[plain_dtw(squares(a, b), **options) for b in series] for a in series])
    np.testing.assert_allclose(dd.dtw_matrix(series, **options), expected, atol=1e-12)
    for (i, a), (j, b) in itertools.product(enumerate(series), repeat=2):
        distance, path = map(np.asarray, dd.dtw_path(a, b, **options))
        np.testing.assert_allclose([distance, dd.dtw(a, b, **options)], expected[i, j], atol=1e-12)
        if np.isfinite(distance):
            assert squares(a, b)[tuple(path.T)].sum() == pytest.approx(distance**2)
            assert path[[0, -1], 0].tolist() == [0, len(a) - 1]
            assert (
                0 <= np.diff(path, axis=0).min(initial=0) <= np.diff(path[:, 0]).max(initial=1) <= 1
            )


@pytest.mark.parametrize("band", [None, 0, 30])
def test_long_series(float64, band):
    a, b = walks((700, 690))
    expected = np.sqrt(plain_dtw(squares(a, b), band))
    found = dd.dtw(a, b, band=band), dd.dtw(b, a, band=band), dd.dtw_path(a, b, band=band).distance
    np.testing.assert_allclose(found, expected)


def test_tiles_of_equal_lengths(float64):
    series = np.array(walks([20] * 140))
    found = np.asarray(dd.dtw_matrix(series, band=2))
    for i, j in rng.integers(140, size=(60, 2)):
        assert found[i, j] ** 2 == pytest.approx(plain_dtw(squares(series[i], series[j]), 2))


@pytest.mark.parametrize("channels", [2, 12])
def test_far_from_zero(precision, channels):
    series = [walk + 1e4 for walk in walks((40, 70, 33), channels)]
    series += [series[1] + 0.02, series[2] + 300, series[2] + 301]
    expected = np.sqrt([[plain_dtw(squares(a, b)) for b in series] for a in series])
    tolerance = {"float32": 2e-5, "float64": 1e-11}[precision]
    for found in (dd.dtw_matrix(series), dd.dtw_matrix(list(series), series)):
        assert found.dtype == precision
        np.testing.assert_allclose(found, expected, rtol=tolerance)
    np.testing.assert_allclose(dd.dtw(*series[:2]), expected[0, 1], rtol=tolerance)


@pytest.mark.parametrize(
    ("cost", "frame", "plain"),
    [
        ("euclidean", (5,), lambda x, y: np.linalg.norm(x - y)),
        ("kendall", (7, 2), plain_angle),
        ("kendall", (7, 3), plain_angle),
        ("kendall_upright", (7, 3), lambda x, y: plain_angle(x, y, upright=True)),
        (lambda x, y: jnp.abs(x - y).max(), (2, 2), lambda x, y: np.abs(x - y).max()),
    ],
)
def test_costs(float64, cost, frame, plain):
    a, b = walks((35, 12), *frame)
    expected = plain_dtw(np.array([[plain(x, y) for y in b] for x in a]))
    found = dd.dtw(a, b, cost=cost), dd.dtw_matrix([a], [b], cost=cost)[0, 0]
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_transformations(float64):
    a, b = walks((9, 12), 2)
    distance = jax.jit(dd.dtw)
    gradient, step = jax.jit(jax.grad(dd.dtw))(a, b), 1e-6 * rng.normal(size=a.shape)
    change = distance(a + step, b) - distance(a - step, b)
    np.testing.assert_allclose(change, 2 * np.sum(gradient * step), rtol=1e-6)
    assert np.all(jax.jit(jax.grad(dd.dtw))(b[:9], b[[0, 0, 0, *range(9)]]) == 0)

    stack = np.array([b, 2 * b])
    expected = dd.dtw_matrix([a], stack)
    np.testing.assert_allclose(jax.vmap(dd.dtw, (None, 0))(a, stack), expected[0])
    np.testing.assert_allclose(jax.jit(dd.dtw_matrix)([a], stack), expected)
    np.testing.assert_allclose(jax.jit(lambda: dd.dtw_matrix([a], stack))(), expected)
    path = jax.jit(dd.dtw_path)(a, b).path
    np.testing.assert_array_equal(path[path[:, 0] >= 0], dd.dtw_path(a, b).path)

    spare = np.concatenate([a, np.full((3, 2), np.nan)])
    padded = jax.jit(jax.grad(lambda a, n: dd.dtw(a, b, lengths=(n, 12))))(spare, 9)
    np.testing.assert_allclose(padded, np.pad(gradient, ((0, 3), (0, 0))))
    for broken in (spare, spare[::-1], np.roll(spare, 6, 0), np.nan * spare):
        assert np.isnan(
            [distance(broken, b), distance(b, broken), jax.jit(dd.dtw_path)(broken, b)[0]]
        ).all()


def test_new_lengths_compile_nothing(compilations):
    def run(*lengths):
        series = walks(lengths)
        return dd.dtw(*series[:2]), dd.dtw_path(*series[:2]), dd.dtw_matrix(series)

    run(40, 50, 60)
    compilations.clear()
    run(41, 63, 17, 200)
    assert not compilations


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        ([], [1.0], {}, "empty"),
        ([np.nan] * 3, [1.0], {}, "NaN"),
        ([1.0], [1, np.nan, 2], {}, r"NaN or infinite at \((0, )?1"),
        (np.ones((4, 2)), np.ones((4, 3)), {}, "one shape"),
        (np.ones((4, 3)), np.ones(4), {}, "one shape"),
        (np.ones((4, 5, 2)), np.ones((4, 5, 2)), {"cost": "kendall"}, "no shape"),
        ([1.0], [1.0], {"band": 0.1}, "`band` must be a whole number"),
        ([1.0], [1.0], {"band": 1, "ends": "free"}, "fixed ends"),
    ],
)
def test_bad_input(a, b, options, message):
    for call in (dd.dtw, dd.dtw_path, lambda a, b, **options: dd.dtw_matrix([a], [b], **options)):
        with pytest.raises((ValueError, TypeError), match=message):
            call(a, b, **options)


def test_more_queries_than_references():
    series = np.random.default_rng(0).normal(size=(7, 20))
    np.testing.assert_allclose(
        dd.dtw_matrix(series, series[:2]), dd.dtw_matrix(series)[:, :2], atol=1e-5
    )
