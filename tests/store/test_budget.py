import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import func, select

from sidecar.store import budget
from sidecar.store.budget import REQUESTS, TOKENS

NOW = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.slow
def test_workers_that_reserve_at_once_stay_within_the_cap(context):
    def reserve(_attempt):
        with context.database.transaction() as connection:
            return budget.reserve(connection, TOKENS, 30, 500, NOW)

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(reserve, range(40))) == 500 // 30


def test_what_was_not_spent_comes_back_and_the_rest_counts_from_when_it_was(context):
    later = NOW + timedelta(minutes=10)
    with context.database.transaction() as connection:
        assert budget.reserve(connection, TOKENS, 900, 1000, NOW)
        assert not budget.reserve(connection, TOKENS, 700, 1000, NOW)
        assert budget.earliest_room(connection, TOKENS, 700, 1000, NOW) == NOW
        budget.correct_reservation(connection, TOKENS, {TOKENS.slot(NOW): 900}, 400, later)
        assert budget.used(connection, TOKENS, later) == 400
        room = budget.earliest_room(connection, TOKENS, 700, 1000, later)
        assert room == later + timedelta(hours=1, seconds=TOKENS.step)
        assert not budget.reserve(connection, TOKENS, 700, 1000, room - timedelta(seconds=1))
        assert budget.reserve(connection, TOKENS, 700, 1000, room)


def test_no_minute_holds_more_than_the_cap_and_the_ledger_stays_small(context):
    rng, second, granted = random.Random(0), 0.0, []
    with context.database.transaction() as connection:
        while second < 300:
            second += rng.expovariate(0.7)
            if budget.spend(connection, REQUESTS, 1, 10, NOW + timedelta(seconds=second)):
                granted.append(second)
        assert connection.scalar(select(func.count()).select_from(budget.ledger)) <= 10
    assert max(sum(start <= each <= start + 60 for each in granted) for start in granted) == 10
    assert len(granted) >= 45
