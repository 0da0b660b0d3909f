"""The search's budgets and thresholds.

A comment names the problem in ``tests/problems`` that suffers without its constant. Budgets count
arithmetic operations, never seconds, so that a seed always gives the same search.
"""

MAX_STARTS, MAX_GUESSES, MAX_EFFORT = 2**20, 2**12, 1000

# Evaluation
OVERHEAD, OVERHEAD_A_DIMENSION = 1000, 200
"""The optimiser's own work for each evaluation, in operations."""
WIDTHS = (5e4, 128), (5e5, 32), (float("inf"), 8)
"""Up to each cost, how many points are evaluated at once."""
BATCH = 2**20
"""The most numbers in a stack of points that the search holds at once."""
WIDE_WORK, WIDEST = 2e7, 256
"""The operations, and the most points, in one batch of values without gradients."""
THREADED_COST = 5e5
"""Past this cost, a batch is cut in two, a half for each thread."""
QUICK_WORK, USUAL_EVALUATIONS = 5e8, 1e4
"""The density's own operations after which it is compiled with optimisation."""

# Starts
POOL = 4
"""Half the starts are the best of a pool this many times as large: cadence."""
BOX_SHARE, BOX_RADIUS = 1 / 8, 2.0
"""Starts from a box about the position, in case the prior is vague or improper: sblrc."""
STARTS_PER_GUESS = 8
LARGEST_ROUND = 2048

# When to stop: the most starts, and the budget, by what has been found so far
NOTHING_FOUND = 1024, 4e8
ONE_MODE = 256, 4e8
SEVERAL_MODES = 512, 1e9
MODES_MISSING = 16384, 2e10
FEW_STARTS = 32
ENOUGH_UNSEEN = 0.002
"""The estimated mass of unseen modes above which modes count as missing: planet."""

# Scans and screens
QUICK_SCAN, THOROUGH_SCAN, LONGEST_SCAN = 16, 128, 2**15
"""Points along a coordinate: where all ascents met, where they did not, and on a rugged one."""
QUICK_SCAN_WORK, SCAN_WORK, SCREEN_WORK = 2e7, 1.5e10, 6e10
SEVERAL_HUMPS, RUGGED_HUMPS = 4, 32
"""Along a coordinate: those that call for a fine scan, and for screens as well."""
POINTS_PER_HUMP = 2
LONGEST_NEWTON = 30.0
"""In the mode's widths. One such step in the other coordinates shows a period's worth: tones."""
SCANNED_STARTS, MOST_SCANNED_STARTS, SCREENED_STARTS = 8, 96, 64
SCREENS_PER_POINT, MOST_SCREENS = 16, 2**20
"""Blocks redrawn at random, for each point that a scan needs: decoy, transit."""
SPARE_SCREEN_SHARE, MOST_SCREEN_REPEATS = 0.1, 4
"""A cheap density gets up to this many times as many, within this share of the budget: decoy."""
SCREEN_CELLS = 256
"""The stretches of a rugged coordinate's prior, of which each gives its best start: decoy."""
NEAR, FAR = 2.0, 30.0
"""In the mode's widths: how far a scan's hump, and a screened start, must lie from its centre."""
LARGE_GAIN, MOST_CLIMBS = 8.0, 40
"""A peak this many nats higher becomes the new base of the scans: tones, parts."""
SCANNED_MODES = 3

# Starts that the known modes do not explain
SMALL_POOL, LARGE_POOL = 2**11, 2**18
QUICK_POOL_WORK, POOL_WORK = 2e7, 2.5e9
"""Where one mode is known, and where several are: unequal_modes."""
SURPRISING_STARTS, MOST_SURPRISES = 16, 4

# Tempering
PARTICLES, TEMPERING_STAGES, TEMPERING_MOVES, TEMPERING_WORK = 512, 60, 8, 4e9
TEMPERED_STARTS = 32

# Symmetries
MOST_SLOTS, MOST_SUBSETS = 64, 128
DISTINCT_COPIES = 9.0
"""The squared distance, in widths, at which a mode's image is another mode."""
MOST_LISTED, LISTED_NON_GAUSSIANITY = 7, 6.0
"""Up to this many copies, each that Gaussian, are listed, which compiles faster: labels."""
FIRST_BASINS = 16
"""Fitted before the symmetries are known, since the rest may all be copies: signs."""
FEWEST_BLOCKS, MOST_OPTIONS = 3, 7
BLOCK_MEMBER, BLOCK_SHARE = 0.3, 0.02
"""A coordinate is in a block if it moves by this many widths, and this share of the most: wells."""
BLOCK_MISFIT = 1.5
"""In nats: how much the gain of a block's option may vary over the mode."""

# Hierarchies
SMALLEST_PART, LARGEST_BORDER_SITE, LARGEST_BORDER, LARGEST_GROUP = 2, 64, 256, 16
"""Sizes: of the first sparse part; of a later site that stays dense; of the border; of a group."""
SMALLEST_CONJUGATE = 32
"""The effects from which it pays to take normal likelihoods into the transport: factors."""
HIERARCHY_STARTS, HIERARCHY_TURNS = 2, 4
CONDITIONAL_STARTS = 7
"""Ascents in the effects alone, which show whether they have several peaks."""
PRIOR_SHARE = 0.2
"""The effects' worth of precision that their priors must hold, or no transport is fitted: signs."""
SETTLED = 0.3
MOST_SCALES = 64

# Angles and steps
MATTERS = 0.01
DEEP_CUT = 3.0
"""In nats. A circle is cut elsewhere if the density is this much lower there."""
STEP_LANES, STEP_SHARE, SMALLEST_STEP = 32, 0.15, 0.1
"""Segments in a mode, the share of them that must meet a step, and its height: steps, plateau."""
NUM_BINS, MOST_STEPPED = 512, 256

# L-BFGS
MEMORY = 8
MAX_EVALUATIONS, MAX_TRIALS = 300, 16
GAIN_TOLERANCE = 1e-5
"""In nats. An ascent ends when its gradient predicts less gain than this."""

# Gaussian fits
ALWAYS_DENSE, MAX_DENSE = 100, 512
KRYLOV_SIZE, KRYLOV_NUMBERS, WIDE_DIRECTION = 96, 2**23, 5.0
"""For low-rank fits: the directions explored, their numbers, and a stretch that always pays."""
PROBE_WORK = 2e7
"""Spent on the probes of one dense fit, within 1 to 16 pairs a dimension."""
MAX_REFINEMENTS = 20
ROUNDING_LIMIT, SMOOTH_ROUNDING = 1.0, 30.0
"""In nats. A peak whose values stray further from their gradients is an artefact of rounding.
Where the gradients are a Gaussian's, the limit is this many times higher: counts."""
NEARLY_GAUSSIAN = 0.6
"""The non-Gaussianity below which one exact rotation is a good move: kidiq."""
FIRST_STEP_RANGE = 0.2, 2.0
MEANFIELD_STEPS, MEANFIELD_STARTS = 200, 8
"""Variational fits, which find the mass where the peak lies down a funnel: centred_schools."""

# Modes
NEGLIGIBLE = 12.0
"""In nats below the heaviest mode."""
SHALLOW_VALLEY = 0.5
"""In nats. Peaks that no deeper valley parts are one mode."""
PATIENCE = 16
"""Negligible optima in a row after which peaks are skipped. A funnel has endless ones."""
MAX_COMPONENTS, MAX_ENTRIES = 128, 2**22
FEWEST_COMPONENTS, SMALL_MIXTURE = 8, 2**13
"""Up to this many numbers, a mixture is padded so that most models have the same shape."""
DROPPED_MASS, UNSURE_MASS = 1e-4, 1e-3
"""Where no Gaussian fits, the heaviest modes above the second start out as equals: shells."""

# Discrete values
MAX_ALTERNATIONS = 15
MAX_NEIGHBOURHOODS, NEIGHBOURHOOD_DEPTH = 48, 7.0
"""How many modes have their neighbours tried, and how many nats down: selection, gallery."""
MANY_LABELS = 64
PLAUSIBLE = 0.05
"""A value this much less likely than the best may need another transport: selection."""
DISTRIBUTION_DRAWS, UNSEEN_VALUES = 128, 0.25
METROPOLIS_SWEEPS = 12
SMOOTH_ORDER = 0.25
"""Values are ordered if a step of one changes the density this much less than a leap: changes."""
ORDERED_NEIGHBOURS = 48
LARGEST_TABLE = 200_000

# Precision
FLOAT32_LIMIT = 1e6
"""The log density past which float32 biases variances."""
FLOAT32_NOISE = 0.02
"""In nats. Where rounding shakes the density by more, ``sample`` turns to float64."""
