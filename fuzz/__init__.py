"""Fuzzes the parsers with atheris and the API with schemathesis: see docs/security.md."""
