"""Reads files of labels, and applies them."""
