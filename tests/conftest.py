"""Settings for the whole suite: the same examples on every run, and a clean environment."""

import gc
import os
import signal
import sys

from hypothesis import HealthCheck, settings

pytest_plugins = [
    "tests.support.browser",
    "tests.support.markers",
    "tests.support.models",
    "tests.support.services.fixtures",
    "tests.support.databases",
    "tests.support.running",
    "tests.support.model_server",
    "tests.support.platforms",
    "tests.support.streams",
]

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

os.environ.update(DO_NOT_TRACK="1", HF_HUB_DISABLE_TELEMETRY="1")

# Many container images turn bytecode off. Every worker and child process would then compile the
# package and the tests again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# A developer's own settings would point the tests at their database or their collector.
for name in list(os.environ):
    if name.startswith(("SIDECAR_", "OTEL_", "LANGFUSE_", "PHOENIX_")) and "_TEST_" not in name:
        del os.environ[name]

# A run that is told to end then tears its fixtures down, and so stops its servers.
signal.signal(signal.SIGTERM, signal.default_int_handler)


def pytest_collection_finish():
    """The garbage collector would else walk every imported module and test, again and again."""
    gc.freeze()


def pytest_unconfigure():
    """Triton reports objects that are still frozen at exit as leaks."""
    gc.unfreeze()
