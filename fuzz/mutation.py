"""Changes one value inside JSON. Changing bytes alone would seldom get past the JSON parser."""

import json
import random
from contextlib import suppress

_NUMBERS = [0, -0.0, 1, -1, 0.5, 100, 5e-324, 1e308, -1e308, 2**63, 2**64, -(2**64), 10**400]
_TEXTS = ["", " ", "\x00", "\ud83d", "NaN", "-Infinity", "1e999", "9" * 400, "50%", "\u00b2", "[{"]
_ODD = [None, True, [], {}, [[]], [None], float("nan"), float("inf"), *_NUMBERS, *_TEXTS]


def mutated(data, seed):
    """None for what is not JSON."""
    rng = random.Random(seed)
    with suppress(ValueError, RecursionError):
        value = json.loads(data)
        for _ in range(rng.choice([1, 1, 2, 4])):
            value = _changed(value, rng)
        return json.dumps(value).encode()
    return None


def _changed(root, rng):
    holder = [root]
    places = list(_places(holder))
    # Most of what our parsers read is JSON within a string.
    nested = [(within, key) for within, key in places if _looks_like_json(within[key])]
    within, key = rng.choice(nested if nested and rng.random() < 0.5 else places)
    other, other_key = rng.choice(places)
    if within is holder or rng.random() < 0.85:
        within[key] = _replacement(within[key], json.loads(json.dumps(other[other_key])), rng)
    elif isinstance(within, list) and rng.random() < 0.5:
        within.append(within[key])
    else:
        del within[key]
    return holder[0]


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _looks_like_json(value):
    return isinstance(value, str) and value.startswith(("{", "["))


def _replacement(value, other, rng):
    if _looks_like_json(value) and rng.random() < 0.9:
        with suppress(ValueError):
            return json.dumps(_changed(json.loads(value), rng))
    choices = [rng.choice(_ODD), rng.choice(_ODD), other, [value], json.dumps(value)]
    if isinstance(value, int | float):
        choices += rng.choices(_NUMBERS, k=5)
    if isinstance(value, str):
        cut = rng.randrange(len(value) + 1)
        choices += [value[:cut], value[:cut] + rng.choice(_TEXTS) + value[cut:]]
    return json.loads(json.dumps(rng.choice(choices)))
