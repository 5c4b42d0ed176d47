"""When a threshold may be tested, and with how much of the error probability.

Testing after every label would find a lucky moment sooner or later. So the test runs only when
the uniform sample of labels has doubled, and the shares of all looks add up to at most 1.
"""

import math

_EQUAL_LOOKS = 7
_FIRST_LOOK_ERRORS = 6  # The errors that the target allows at the first look.


def labels_at(look: int, target: float) -> int:
    """The size of sample at which a look is due. Looks count from 1."""
    return math.ceil(_FIRST_LOOK_ERRORS / target) << (look - 1)


def looks_due(labels: int, target: float) -> int:
    return (labels // labels_at(1, target)).bit_length()


def spent(looks: int) -> float:
    """An eighth for each of the first seven looks, then half of what is left each time."""
    if looks <= _EQUAL_LOOKS:
        return looks / (_EQUAL_LOOKS + 1)
    return 1 - 0.5 ** (looks - _EQUAL_LOOKS) / (_EQUAL_LOOKS + 1)
