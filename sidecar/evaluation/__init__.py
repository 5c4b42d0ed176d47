"""Measures how well the scores catch wrong answers, on public data and a real model."""
