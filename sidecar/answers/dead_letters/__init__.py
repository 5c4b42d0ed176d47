"""Keeps input that could not be used, within the privacy settings."""
