"""Gives each turn the session ids, user ids and tags of its trace."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.turn import Turn
from sidecar.traces.assembly.tree import Tree

# With more ids than this a trace is a batch of many people's turns, and listing all of them on
# each turn would cost their square.
MAX_SHARED_IDS = 100


def identified(tree: Tree, turns: Sequence[tuple[Turn, list[ParsedSpan]]]) -> list[Turn]:
    """Each turn comes with its own parts, that of its reply first."""
    # Many libraries repeat the same ids on every span.
    marked = list({(p.sessions, p.user_ids): p for p in tree.ordered if p.identifies}.values())
    if not marked and not any(part.tags or part.resource_tags for part in tree.ordered):
        return [turn for turn, _ in turns]
    nearest = [_with_ancestors(tree, parts) for _, parts in turns]
    if len(turns) > 1 and len(_ids(marked)) > MAX_SHARED_IDS:
        claimed = _ids(part for parts in nearest for part in parts)
        marked = [part for part in marked if not claimed >= _ids([part])]
    return [
        with_ids(replace(turn, tags=_tags(turn, parts)), parts + marked)
        for (turn, _), parts in zip(turns, nearest, strict=True)
    ]


def with_ids(turn: Turn, sources: Iterable[ParsedSpan | Turn]) -> Turn:
    """The turn with the ids of these too. The first session id is its own, unless it has one."""
    sessions = dict.fromkeys(turn.sessions)
    users = set(turn.user_ids)
    for source in sources:
        sessions |= dict.fromkeys(source.sessions)
        users.update(source.user_ids)
    own = next(iter(sessions), None)
    return replace(
        turn,
        session_id=own,
        other_session_ids=tuple(sorted(sessions.keys() - {own})),
        user_ids=tuple(sorted(users)),
    )


def _with_ancestors(tree: Tree, parts: list[ParsedSpan]) -> list[ParsedSpan]:
    above = map(tree.parts.get, tree.ancestors(parts[0]))
    return [parts[0], *filter(None, above), *parts[1:]]


def _ids(parts: Iterable[ParsedSpan]) -> set[str]:
    return {each for part in parts for each in (*part.sessions, *part.user_ids)}


def _tags(turn: Turn, parts: list[ParsedSpan]) -> dict[str, str]:
    """The nearest part decides. A tool in another service has a release of its own."""
    tags = dict(parts[0].resource_tags or {})
    for part in reversed(parts):
        if part.tags and part.service in (None, turn.service):
            tags |= part.tags
    return dict(sorted(tags.items()))
