"""Removes what has been kept long enough, and erases on request."""
