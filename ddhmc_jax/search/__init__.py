"""From a density to its modes."""
