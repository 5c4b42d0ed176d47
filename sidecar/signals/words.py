"""Splits text into words and sentences, and tells English from other languages."""

import re
import string
from collections.abc import Iterable, Iterator

MAX_QUOTE = 200


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


FUNCTION_WORDS = word_set(
    """the an and or but if of to in on at by for with from as is are was were be been being it its
    this that these those there here you your yours we our us my me they their them he she his her
    not no yes do does did have has had will would can could should may might must shall so than
    then also just only very more most some any all each both other such what which who whom when
    where why how about into over after before up out off down again please thank thanks while
    however although though because therefore overall additionally including between through
    during without within ll ve re don didn doesn isn wasn aren couldn let hi hello sure ok okay"""
)
# Only English has these, and only the other languages in Latin letters have the next.
_ENGLISH = FUNCTION_WORDS - word_set("an in on at as is was no so do me he her had of to for re ve")
_FOREIGN = word_set(
    """el la los las del que por una su sus fue está es de en le les des du une et pour vous votre
    été pas der die das und ist nicht ein eine ihre ihr wurde sie mit für ich bitte il di che è
    stato sono não foi seu sua uma para het een niet uw zijn och att är inte det jest się nie bir
    için yang anda sudah"""
)
_SEPARATORS = string.punctuation + "\u2018\u2019\u201c\u201d\u2013\u2014\u2026\u2022\u00ab\u00bb"
_TO_SPACES = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))
_ONLY_LETTERS = bytes(each | 32 if bytes([each]).isalpha() else 32 for each in range(256))
_WIDE_SEPARATOR = re.compile(
    f"[{_SEPARATORS[len(string.punctuation) :]}\u3000-\u3003\uff01-\uff0f]"
)
# Chinese, Japanese and Thai leave no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
_NOT_LATIN = re.compile("[\u0370-\u1dff\u3040-\ud7ff]")
# A reply in JSON has its line breaks escaped.
_SENTENCE_END = re.compile(
    r"([.!?](?<!\bDr\.)(?<!\bM[rs]\.)(?<!\bMrs\.)[\"'\u201d)*]*(?= +[^a-z ])"
    r"|[\u3002\uff01\uff1f])|\n|\\n(?![a-z])"
)
_STEM = 5


def words_in(text: str) -> list[str]:
    """In lower case. Where a script has no spaces, each two neighbouring letters are a word."""
    text = text.lower()
    if not text.isascii():
        text = _UNSPACED.sub(_letter_pairs, _WIDE_SEPARATOR.sub(" ", text))
    return text.encode(errors="replace").translate(_TO_SPACES).decode().split()


def has_word(text: str, words: frozenset[str]) -> bool:
    """Whether one of these ASCII words stands between other characters than ASCII letters."""
    letters = text.encode("ascii", "replace").translate(_ONLY_LETTERS)
    return not words.isdisjoint(letters.decode().split())


def _letter_pairs(run: re.Match[str]) -> str:
    letters = run[0]
    return f" {' '.join(letters[i : i + 2] for i in range(max(len(letters) - 1, 1)))} "


def stem(word: str) -> str:
    """Its first letters: crude, but the same in every language."""
    return word[:_STEM] if len(word) > _STEM else word.removesuffix("s").removesuffix("e")


def content_stems(words: Iterable[str]) -> set[str]:
    return {
        stem(word)
        for word in set(words) - FUNCTION_WORDS
        if word.isalpha() and (len(word) > 2 or not word.isascii())
    }


def is_english(text: str) -> bool | None:
    """None when the text does not show its language, as with a name or a number."""
    text = text[:600]
    if not text.isascii() and len(_NOT_LATIN.findall(text)) > len(text) / 5:
        return False
    words = words_in(text)
    english, foreign = (sum(map(known.__contains__, words)) for known in (_ENGLISH, _FOREIGN))
    if english != foreign:
        return english > foreign
    return False if len(set(words)) > 20 and not english and text[0] not in "{[" else None


def sentences_in(text: str) -> Iterator[str]:
    pieces = [*_SENTENCE_END.split(text), ""]
    ended = (words + (mark or "") for words, mark in zip(pieces[::2], pieces[1::2], strict=True))
    return filter(None, map(str.strip, ended))


def quoted(text: str) -> str:
    """The start of some words, exactly as they were written."""
    return text.strip()[:MAX_QUOTE]
