"""`grafana/role.sql`, run by users who are not superusers."""

import uuid
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from sidecar.store.database import Database
from sidecar.store.schema import migrate

SCRIPT = (Path(__file__).parents[2] / "grafana/role.sql").read_text()


def test_it_names_each_missing_right_and_changes_nothing_until_it_has_both(postgres_url):
    with closing(Database(postgres_url)) as database:
        migrate(database)
    user, reader = (f"{name}_{uuid.uuid4().hex}" for name in ("operator", "grafana"))
    script = f"SET LOCAL ROLE {user}; {SCRIPT.replace('sidecar_grafana', reader)}; RESET ROLE"

    # Roles span the whole server, so none is committed.
    with psycopg.connect(postgres_url) as admin, admin.transaction(force_rollback=True):
        admin.execute(f"CREATE ROLE {user}; GRANT SELECT ON flagged_answers TO {user}")
        for cause, mend in (
            ("with CREATEROLE", f"ALTER ROLE {user} CREATEROLE"),
            ("the role that owns it", f"ALTER VIEW flagged_answers OWNER TO {user}"),
        ):
            with pytest.raises(psycopg.errors.RaiseException, match=cause), admin.transaction():
                admin.execute(script)
            admin.execute(mend)
        for _ in range(2):
            admin.execute(script)
        may_read = "SELECT has_table_privilege(%s, 'flagged_answers', 'SELECT')"
        assert admin.execute(may_read, [reader]).fetchone() == (True,)
