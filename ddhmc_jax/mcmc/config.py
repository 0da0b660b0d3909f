"""The transition's constants. Any values leave the posterior invariant.

A comment names the problem in ``tests/problems`` that suffers without its constant.
"""

# The mixture
DEFENSIVE_WEIGHT = 0.01
"""The defensive component's floor. It finds tails that no Gaussian covers: cauchy."""
MODES_FLOOR = 0.02
"""The weight shared out evenly, so that a mode which the search underweighs is tried: planet."""
HEAVY_FREEDOM, LIGHT_FREEDOM = 3.0, 12.0
"""Of the Student densities, for components that move by NUTS and for the others."""
DEFENSIVE_RETREAT = 12
"""Nats, plus one a dimension, by which the defensive component yields to NUTS: funnel."""
RARE = 0.01
"""The share of a discrete distribution's draws that stray from what the search saw."""

# The local move
DIVERGENCE = 1000.0
"""The energy error that counts as a divergence, as in Stan and NumPyro."""
LENGTH_JITTER = 0.35
"""Of the log of the number of steps. A finer path frees a chain from a stiff spot: garch."""
STEP_JITTER = 0.1
ONE_STEP = 1.3
"""Above this step size, a move may be a single exact rotation: kidiq."""
LONG_TURN = 1.25
"""In quarter turns. A target that needs several steps has wide tails: eight_schools."""
SMOOTH_MARGIN = 4.0
"""How far the energy error that gradients predict is overstated: counts, wall, steps."""
MAX_LOCAL_STEPS = 128
MAX_TREE_DEPTH = 10

# The jump
PLAIN_JUMP_SHARE = 0.15
"""Jumps with no switching schedule, which fails far out in a heavy tail: skewed_modes."""
MAX_SWITCH_STEPS = 128
LARGEST_SWITCH_STEP = 0.6

# Symmetries
FRAME_FREEDOM = 12.0
"""Of the Student densities by which a point's frame is drawn."""

# Data-driven weights
UNIFORM_SHARE = 0.1
"""The draws that ignore the weights, so that a poor pathway hides nothing."""
INFORMED_TRIES, FEWEST_TRIES = 12, 4
"""Data-driven draws in a sweep: for all of a group's entries, and the least for each."""
SURROGATE_LIMIT = 20.0
"""The factor at which a surrogate's ratio is clipped, so that it cannot trap the chain."""

# Gibbs updates
MAX_ENUMERATED = 32
WAIT_SHARE = 0.05
"""Updates that propose no change. Without them a chain could flip for ever in step."""
