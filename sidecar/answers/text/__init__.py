"""Decides what of an answer's text is stored, and removes it."""
