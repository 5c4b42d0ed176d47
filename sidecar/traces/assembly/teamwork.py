"""Joins the threads that work on one request inside one agent's or chain's span."""

from collections import defaultdict

from sidecar.domain.parsed_span import SpanFacts
from sidecar.parsing.literals import parse_value
from sidecar.traces.assembly.threads import Thread
from sidecar.traces.assembly.tree import Tree
from sidecar.traces.shapes.steps import question_index


def join_teamwork(tree: Tree, threads: list[Thread]) -> list[Thread]:
    """Plans, drafts and the replies of earlier agents become steps of the turn that answers."""
    if len(threads) < 2:
        return threads
    under: dict[str, list[Thread]] = defaultdict(list)
    for thread in sorted(threads, key=lambda each: each.steps[-1].span.end):
        for span_id in tree.ancestors(thread.steps[-1].span):
            under[span_id].append(thread)
    joined: set[int] = set()
    for part, facts in sorted(tree.readings, key=lambda pair: -len(tree.ancestors(pair[0]))):
        members = [each for each in under.get(part.id, ()) if id(each) not in joined]
        if len(members) < 2 or not (host := _answering(members, facts)):
            continue
        helpers = [each for each in members if each is not host and _helps(each, host, facts, tree)]
        if helpers and helpers[0] is members[0] and _is_route(helpers[0], host, facts, tree):
            del helpers[0]
        _join(tree, host, helpers)
        joined.update(map(id, helpers))
    return [thread for thread in threads if id(thread) not in joined]


def _answering(members: list[Thread], facts: SpanFacts) -> Thread | None:
    """A chain may as well be a batch, so it counts only if it returns one of the replies."""
    stated = (facts.answer or "").strip()
    giving = (each for each in reversed(members) if stated and stated in _reply(each))
    return next(giving, members[-1] if facts.agent or facts.one_request else None)


def _helps(thread: Thread, host: Thread, facts: SpanFacts, tree: Tree) -> bool:
    if facts.one_request:
        return True
    if _is_earlier_turn(thread, host) or _is_earlier_turn(host, thread):
        return False
    asked = host.steps[0].question
    if facts.question is None:
        return (
            asked is not None and thread.steps[0].question == asked and _differ(tree, thread, host)
        )
    reply = _reply(thread).strip()
    return facts.question in (asked or "") or bool(reply and reply in (asked or ""))


def _is_earlier_turn(thread: Thread, later: Thread) -> bool:
    """Whether the user has spoken again since its reply."""
    messages, reply = later.steps[0].call.messages, _reply(thread)
    history = messages[: question_index(messages) or 0]
    return any(said.role == "assistant" and said.content == reply for said in history)


def _is_route(first: Thread, host: Thread, facts: SpanFacts, tree: Tree) -> bool:
    """A decision, such as a class name or a JSON route, is an answer of its own."""
    if facts.one_request or len(first.steps) > 1 or _differ(tree, first, host):
        return False
    return len(_reply(first).split()) == 1 or isinstance(parse_value(_reply(first)), dict)


def _join(tree: Tree, host: Thread, helpers: list[Thread]) -> None:
    before = []
    for thread in helpers:
        is_earlier = thread.steps[-1].span.start <= host.steps[0].span.start
        if is_earlier and not _differ(tree, thread, host):
            before += thread.steps
        else:
            host.inner += thread.steps
        host.inner += thread.inner
    host.steps[:0] = before


def _differ(tree: Tree, a: Thread, b: Thread) -> bool:
    """Whether they are the work of different agents."""
    return tree.agent_of(a.steps[-1].span) != tree.agent_of(b.steps[-1].span)


def _reply(thread: Thread) -> str:
    reply = thread.steps[-1].call.reply
    return (reply and reply.content) or ""
