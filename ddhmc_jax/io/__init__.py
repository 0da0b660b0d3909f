"""Users' files as clips."""
