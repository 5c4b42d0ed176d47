"""Finds credentials and personal data in text, and replaces them."""
