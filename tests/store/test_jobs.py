from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from sidecar.domain.job import Backlog, Job
from sidecar.store import jobs

NOW = datetime(2030, 1, 1, tzinfo=UTC)
LEASE = timedelta(seconds=30)


def job(answer_id, priority=0.5, cause="near", age=0):
    return Job(
        answer_id=answer_id,
        revision=1,
        cause=cause,
        priority=priority,
        created_at=NOW - timedelta(seconds=age),
        deadline=NOW + timedelta(hours=1),
    )


@pytest.fixture
def run(context):
    def in_a_transaction(operation, *arguments, **options):
        with context.database.transaction() as connection:
            return operation(connection, *arguments, **options)

    return in_a_transaction


def claim(run, limit=10, now=NOW):
    return run(jobs.claim, limit, now, now + LEASE)


def ids(leases):
    return [lease.job.answer_id for lease in leases]


def test_the_most_useful_run_first_and_the_least_are_shed_first(run):
    queued = [job("low", 0.1), job("new"), job("old", age=9), job("audit", 4, "audit")]
    run(jobs.enqueue, queued)
    assert run(jobs.backlog) == Backlog(4, NOW - timedelta(seconds=9))
    assert [lease.job for lease in claim(run)] == [queued[3]]
    assert ids(run(jobs.claim_last, 1, NOW, NOW + LEASE)) == ["low"]
    assert ids(claim(run)) == ["old", "new"]
    assert claim(run) == []


def test_an_expired_lease_is_reclaimed_and_its_old_holder_can_do_nothing(run):
    run(jobs.enqueue, [job("a")])
    [late] = claim(run)
    [current] = claim(run, now=NOW + LEASE)
    assert current.attempt == 2
    run(jobs.release, late, NOW, tried=False)
    assert claim(run, now=NOW + LEASE) == []
    assert run(jobs.finish, [late]) == set()
    assert run(jobs.finish, [current]) == {"a"}
    assert run(jobs.backlog) == Backlog(0, None)


def test_a_renewed_lease_is_kept(run):
    run(jobs.enqueue, [job("a")])
    run(jobs.renew, claim(run), NOW + 2 * LEASE)
    assert claim(run, now=NOW + LEASE) == []


def test_a_new_job_replaces_one_that_is_running(run):
    run(jobs.enqueue, [job("a")])
    running = claim(run)
    run(jobs.enqueue, [job("a", 0.7), job("a", 0.9)])
    assert run(jobs.finish, running) == set()
    assert [(lease.job.priority, lease.attempt) for lease in claim(run)] == [(0.9, 1)]


def test_jobs_that_were_tried_before_go_one_at_a_time(run):
    run(jobs.enqueue, [job("a", age=2), job("b", age=1)])
    claim(run)
    run(jobs.enqueue, [job("c"), job("d", 0.4)])
    later = NOW + LEASE
    assert [ids(claim(run, now=later)) for _ in range(3)] == [["a"], ["b"], ["c", "d"]]


def test_workers_that_claim_at_once_share_no_job(run):
    run(jobs.enqueue, [job(str(number)) for number in range(60)])

    def drain(_worker):
        taken = []
        while leases := claim(run, 3):
            taken += ids(leases)
        return taken

    with ThreadPoolExecutor(4) as pool:
        taken = [each for own in pool.map(drain, range(4)) for each in own]
    assert sorted(map(int, taken)) == list(range(60))
