"""Marks each test with what it needs, going by the fixtures that it uses, and orders the files."""

from collections import Counter

import pytest

_FIXTURES = {
    "server": {
        *("start_for_session", "start_for_module", "start_for_test"),
        *("chromium", "promtool", "serve"),
    },
    "model": {"chat_model", "t5_model", "nli_judge"},
}
_LONG = ("model", "slow")


def _needs(item):
    fixtures = set(item.fixturenames)
    needs = {marker for marker, telling in _FIXTURES.items() if telling & fixtures}
    # This fixture asks for its server only once it runs.
    if hasattr(item, "callspec") and item.callspec.params.get("database_url") == "postgres":
        needs.add("server")
    return needs


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        for marker in _needs(item):
            item.add_marker(marker)
    # A long file that came last would leave the other worker idle.
    long = Counter(item.path for item in items if any(map(item.get_closest_marker, _LONG)))
    total = Counter(item.path for item in items)
    items.sort(key=lambda item: -long[item.path] / total[item.path])
