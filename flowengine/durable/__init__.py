"""Runs that survive crashes and long waits."""
