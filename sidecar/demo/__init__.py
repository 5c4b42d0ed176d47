"""The example app, and the demo that runs it."""
