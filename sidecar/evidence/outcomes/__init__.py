"""The final call as it would have been under each likely outcome of the turn's tools."""
