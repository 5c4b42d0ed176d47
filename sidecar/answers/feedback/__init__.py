"""Joins labels and a team's own signals to their answers."""
