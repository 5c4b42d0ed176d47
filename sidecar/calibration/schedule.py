"""When a threshold may be tested, and with how much of the error probability.

Testing after every label would find a lucky moment sooner or later. So the test runs only when
the uniform sample of labels has doubled, and the shares of all looks add up to less than 1.
"""

import math

_FIRST_LOOK_ERRORS = 12.5  # The errors that the target allows in the sample of the first look.
# Half goes to the fourth look, at 100 allowed errors. Its margin is about a fifth of the target:
# earlier looks cannot come close to the ideal threshold, and later ones do with little.
_SPENT = (0.0, 0.1, 0.2, 0.3, 0.8)


def labels_at(look: int, target: float) -> int:
    """The size of sample at which a look is due. Looks count from 1."""
    return math.ceil(_FIRST_LOOK_ERRORS / target) << (look - 1)


def looks_due(labels: int, target: float) -> int:
    return (labels // labels_at(1, target)).bit_length()


def spent(looks: int) -> float:
    """The share used by so many looks. Each one after the fourth takes half of what is left."""
    if looks < len(_SPENT):
        return _SPENT[looks]
    return 1 - (1 - _SPENT[-1]) * 0.5 ** (looks - len(_SPENT) + 1)
