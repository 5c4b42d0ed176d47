"""One module for each signal. Any module here that has a `SIGNAL` is used."""
