"""Scores the answers of tool-using LLM apps, and says which to doubt.

Only `sidecar.sdk` is public. The other modules are reached through the command and the HTTP API.
"""
