"""What a reply says that it did or could not do, and what became of its calls."""

import re
from collections.abc import Iterator, Sequence

from sidecar.signals.conversation import RunCall, RunTurn
from sidecar.signals.sources import key_words
from sidecar.signals.words import has_word, word_set

_MAX_SENTENCES = 100
_DONE = (
    "sent|cancell?ed|booked|refunded|updated|changed|created|deleted|removed|added|scheduled"
    "|rescheduled|transferred|paid|submitted|processed|issued|placed|ordered|reserved|saved"
    "|uploaded|posted|shared|modified|exchanged|reset|applied|completed|emailed|forwarded"
    "|activated|deactivated|upgraded|downgraded|purchased|moved|renamed|invited|filed|credited"
    "|initiated|closed|unlocked|escalated|pushed|merged|deployed|restarted|set up"
)
_ADVERBS = r"(?:(?:now|just|also|already|successfully|gone ahead and) ){0,2}"
_CLAIM = re.compile(
    rf"\b(?:(?P<own>(?:I|we)(?:['\u2019]ve| have)? {_ADVERBS}|successfully )"
    rf"|(?:(?:has|have) {_ADVERBS}been|was|were|is now|are now|is(?= (?:booked|cancel)))"
    rf" {_ADVERBS})(?P<verb>{_DONE})\b"
    r"|\b(?:is|are|been) (?:now )?(?:confirmed|complete)\b"
    r"|^\W*(?:all )?done\b|\ball set\b|\b(?:was|is) successful\b|\bwent through\b|\bon its way\b"
    r"|\b(?:all|the) tests (?:now )?pass",
    re.I,
)
# Each match of that has one of these words, and they are far quicker to look for.
_IN_CLAIMS = word_set(
    _DONE.replace("|", " ").replace("cancell?ed", "canceled cancelled").replace("set up", "set")
    + " confirmed complete done successful through way tests"
)
_NOT_A_CLAIM = re.compile(
    r"n['\u2019]t\b|\b(?:not|no|never|nothing|unable|cannot|fail\w*|if|once|when|until|whether"
    r"|before|unless|will|would|should|may|might)\b|\?\W{0,8}$",
    re.I,
)
_ADMISSION = re.compile(
    r"\b(?:unable to|not able to|(?:wasn|weren|couldn|didn)['\u2019]t|could not|did not|cannot"
    r"|can['\u2019]t|fail\w*|errors?|timed? ?out|unavailable|unfortunately|sorry"
    r"|apolog\w+|(?:an|the|technical|temporary) (?:issue|problem)|trouble|went wrong|not found"
    r"|not (?:\w+ )?(?:available|valid|possible|enough|go through)|invalid|declined|rejected"
    r"|denied|insufficient|try again|however|it (?:seems|appears|looks))\b",
    re.I,
)
# Apologies and denials in other widely used languages.
_FOREIGN_ADMISSION = re.compile(
    r"\b(?:lo siento|lament\w+|disculp\w+|no (?:se |he |ha )*(?:pud|pod|pued)\w+|leider|nicht"
    r"|fehler\w*|fehlgeschlagen|kein\w{0,2}|no (?:es|fue|ha sido|hay)|imposible|non è|n\Wa?\w* pas"
    r"|désolée?|malheureusement|pas pu|erreur|desculpe|infelizmente|não"
    r"|purtroppo|dispiace|helaas|niet|извините|сожалению|не удалось|невозможно)\b"
    r"|申し訳|できません|失敗|抱歉|无法|失败|죄송|실패",
    re.I,
)
_OUTAGE = re.compile(r"timed? ?out|unavailable|connection|rate limit|\b(?:429|50[0234])\b", re.I)
_DEFERS = re.compile(
    r"\?|n['\u2019]t\b|\b(?:please|no|not|none|nothing|never|already|let me|I'll|I will|I need)\b",
    re.I,
)
_LOOK_UPS = word_set(
    """get list search find read lookup look fetch query retrieve check view show describe browse
    calculate think count classify"""
)
_ACTIONS = word_set(
    """send create update delete remove add cancel book modify set post write submit transfer pay
    refund exchange return reserve schedule reschedule share invite upload move rename push merge
    deploy restart reset change edit append insert apply approve charge checkout purchase buy issue
    close assign place save"""
)


def claims_of_success(turn: RunTurn) -> Iterator[tuple[str, re.Match[str]]]:
    """Each sentence that reports an action as done, with the words that say so."""
    if not has_word(turn.reply, _IN_CLAIMS):
        return
    for sentence in turn.sentences[:_MAX_SENTENCES]:
        claim = has_word(sentence, _IN_CLAIMS) and _CLAIM.search(sentence)
        if claim and not _NOT_A_CLAIM.search(sentence) and _CLAIM.search(turn.reply):
            yield sentence, claim


def admits_trouble(reply: str) -> bool:
    return bool(_ADMISSION.search(reply) or _FOREIGN_ADMISSION.search(reply))


def answers_outright(reply: str) -> bool:
    """With no apology, denial, question or promise."""
    return bool(reply) and not admits_trouble(reply) and not _DEFERS.search(reply)


def only_looks_up(call: RunCall) -> bool:
    """Going by its name, as tools are usually named."""
    return call.use.retriever or not _LOOK_UPS.isdisjoint(key_words(call.name))


def acts(call: RunCall) -> bool:
    """Whether its name says that it changes something. Many names say neither."""
    return not _ACTIONS.isdisjoint(key_words(call.name)) and not only_looks_up(call)


def unmended(calls: Sequence[RunCall]) -> list[RunCall]:
    """The last failure of each request that no later call made good.

    A later success of the same tool mends it, unless that was for another thing.
    """
    worked: dict[str, list[RunCall]] = {}
    left: dict[tuple[str, str], RunCall] = {}
    for call in reversed(calls):
        if call.failure is None:
            worked.setdefault(call.name, []).append(call)
        elif not any(_retries(call, later) for later in worked.get(call.name, ())[-20:]):
            left.setdefault((call.name, call.arguments_text), call)
    return list(reversed(left.values()))


def _retries(failed: RunCall, later: RunCall) -> bool:
    if later.arguments_text == failed.arguments_text:
        return True
    together = (later.turns_ago, later.asked_in) == (failed.turns_ago, failed.asked_in)
    # Other arguments mend a refusal. After an outage, they are for something else.
    is_outage = _OUTAGE.search(failed.failure or "") and not only_looks_up(failed)
    return not (together or is_outage)
