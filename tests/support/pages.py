"""Reads the pages' HTML."""

import html
import re

from msgspec.structs import replace

from sidecar.domain.evidence import Evidence
from sidecar.store import answers


def plain(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def page_of(api, path):
    return api.get(path).raise_for_status().text


def element(page, element_id):
    """Up to the first closing tag of its kind."""
    return re.search(rf'<(\w+)[^>]* id="{element_id}".*?</\1>', page, re.S)[0]


def marks(markup):
    found = re.findall('<mark class="(?:quoted|noted)">(.*?)</mark>', markup, re.S)
    return list(map(html.unescape, found))


def add(context, turn, findings=None, **verdict):
    """Store a turn as it is, with these findings in place of its own."""
    with context.transaction() as tx:
        scored = tx.scorer.score(turn, Evidence(), tx.now)
        if findings is not None:
            scored = replace(scored, assessment=replace(scored.assessment, findings=findings))
        answers.add(tx.connection, [replace(scored, verdict=replace(scored.verdict, **verdict))])
