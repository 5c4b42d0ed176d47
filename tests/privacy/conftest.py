import pytest

from tests.support.canary import Site


@pytest.fixture
def open_site(make_context, model_server):
    """Each call is a restart on the same database, with these `[privacy]` settings."""
    return lambda **privacy: Site(make_context, model_server, privacy=privacy)
