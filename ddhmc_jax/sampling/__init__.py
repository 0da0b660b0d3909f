"""A run, from a model to its result. It knows no front end."""
