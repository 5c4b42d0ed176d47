"""Decodes both OTLP encodings into one plain form."""
