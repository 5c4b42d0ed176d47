"""Scoring, saving, revising and showing an answer: what every feature calls."""
