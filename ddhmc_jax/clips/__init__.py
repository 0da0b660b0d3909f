"""Clips, and how tracks, masks and tables become one."""
