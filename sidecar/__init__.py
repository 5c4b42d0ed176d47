"""Scores the answers of tool-using LLM apps, and says which to doubt."""
