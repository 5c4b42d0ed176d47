"""Measures the free signals and the learned risk on recorded runs with labels."""
