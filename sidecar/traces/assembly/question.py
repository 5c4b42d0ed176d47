"""Finds what the user asked, which is not always the last user message of the final call."""

from sidecar.domain.parsed_span import ToolRun
from sidecar.traces.assembly.agent_spans import own_spans
from sidecar.traces.assembly.threads import Thread
from sidecar.traces.assembly.tree import Tree
from sidecar.traces.shapes.steps import question_in, question_index
from sidecar.traces.shapes.values import mapping, sequence

# A chain's input of a word or two is more likely a template's variable than a question.
_MIN_WORDS = 3
_DOCUMENT_OPENING = 80


def question_of(tree: Tree, thread: Thread) -> str | None:
    message = next((step.question for step in thread.steps if step.question), None)
    for _, facts in own_spans(tree, thread):
        is_wrapped = facts.agent and message and facts.question and facts.question in message
        if facts.question and (facts.one_request or is_wrapped):
            return facts.question
    if message is None:
        own = (part.reading.question for part in thread.others if part.reading)
        return _from_cut_prompt(thread) or next(filter(None, own), None)
    outer = reversed(tree.above(thread.steps[0].span))
    given = [reading.question for _, reading in outer if reading.question]
    if message in given[:1] or not (given or any(run.kind != "tool" for _, run in thread.runs)):
        return message
    # The message may be a template, filled with the question and the retrieved documents.
    queries = [question_in(run.arguments) for _, run in thread.runs if _fills(run, message)]
    worded = [each for each in given if len(each.split()) >= _MIN_WORDS]
    candidates = given[:1] + queries if queries else worded[:1]
    return next((each for each in candidates if each and each in message), message)


def _fills(run: ToolRun, message: str) -> bool:
    """Whether a retriever's documents stand in the message, or may, since their text is unknown."""
    if run.kind == "tool":
        return False
    texts = [mapping(document).get("content") for document in sequence(run.result)]
    known = [text for text in texts if text and isinstance(text, str)]
    if known:
        return any(text[:_DOCUMENT_OPENING] in message for text in known)
    return "\n" in message and len(message) > 2 * len(question_in(run.arguments) or message)


def _from_cut_prompt(thread: Thread) -> str | None:
    """In a prompt with no end, a user message is the question only if this turn's call follows."""
    replies = [step.call.reply for step in thread.steps if step.call.reply]
    ids = {call.id for reply in replies for call in reply.tool_calls if call.id}
    for step in thread.steps[1:]:
        index = question_index(step.call.messages)
        follows = any(call.id in ids for said in step.since_question for call in said.tool_calls)
        if index is not None and follows:
            return step.call.messages[index].content
    return None
