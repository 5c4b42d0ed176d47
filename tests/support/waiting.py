"""Wait for something to happen, in place of a sleep of a guessed length."""

import time


def eventually(check, timeout=30.0, interval=0.05):
    """Call `check` until it returns something true, and return that.

    A failed assertion in `check` means "not yet"; the last one is raised at the timeout.
    """
    deadline = time.monotonic() + timeout
    while True:
        last_try = time.monotonic() >= deadline
        try:
            result = check()
        except AssertionError:
            if last_try:
                raise
        else:
            if result:
                return result
            if last_try:
                name = getattr(check, "__qualname__", check)
                raise AssertionError(f"{name} still gave {result!r} after {timeout} s")
        time.sleep(interval)
