"""Step sizes, transports and weights from draws."""
