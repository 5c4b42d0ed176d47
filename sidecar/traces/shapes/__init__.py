"""Parsers for the shapes of messages, requests and results that conventions share."""
