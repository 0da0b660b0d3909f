"""Warm-up's constants. A comment names the problem in ``tests/problems`` that needs each."""

TARGET_ACCEPTANCE = 0.88
"""Robbins-Monro meets its target, where dual averaging overshoots NUTS's 0.8 to about this."""

# Step sizes
STEP_RANGE = 1e-8, 2.0
STEP_GAIN, STEP_DELAY, STEP_DECAY = 2.0, 3.0, 0.65
"""The gain after n draws is ``STEP_GAIN * (n + STEP_DELAY) ** -STEP_DECAY``."""
LARGEST_BATCH_GAIN = 3.0
"""Draws made at one step size say no more about it than this, however many they are."""
FAILURE_PENALTY = 4.0
"""A NUTS move that fails outright marks a stiff spot where a chain can stick: funnel."""

# Weights
WEIGHT_RATE, WEIGHT_DELAY = 1.6, 50
"""The search's weights keep about a fifth of their say by the end of warm-up."""

# Transports
MAX_DENSE_MOMENTS = 100
LARGEST_LOG_STRETCH = 4.0
"""The most that one fit may stretch or shrink a direction."""
FURTHEST_DRAW = 5.0
"""In z. One excursion into a tail would leave no step that suits the core: cauchy."""
SHORTEST_WINDOW = 10
REFIT_SHARE = 0.85
"""The share of warm-up in which transports change. The rest tunes the steps to them."""

# The choice of moves
NUTS_NON_GAUSSIANITY = 2.2
"""In the worst coordinate. Past this, the local move is NUTS: funnel."""
SMALLEST_SPLIT_STEP = 0.15
"""So it is below this step size: volatility."""
TRUSTED_WINDOW = 40
"""Split HMC can miss the trouble that NUTS met, so after this many draws NUTS stays: funnel."""
PLAIN_NON_GAUSSIANITY, SWITCH_TIME_RATE = 1.5, 0.5
"""A jump's switching time is this rate times the non-Gaussianity past that: skewed_modes."""

# Pooled warm-up, in draws of all the chains together
GAUSSIAN_WARMUP = 400
"""Where the search's Gaussians already fit: kidiq."""
FULL_WARMUP = 2000
FEWEST_WARMUP_STEPS = 50
SETTLING_SHARE = 0.45
"""Where several modes fit no Gaussian, chains keep to their own for this long at first: shells."""
STRAY_SHARE = 0.02
"""Of the draws outside every mode, past which the search climbs from them."""
PILOT_CHAINS = 4
"""Under NumPyro's ``MCMC``, these chains fit the transports before its own warm-up."""
