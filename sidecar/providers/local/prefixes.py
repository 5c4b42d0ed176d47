"""A bounded cache of the keys and values of prompt prefixes."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor

from sidecar.providers.local.reader import Ids

_ROOT = -1
# States have the shape (layer, key or value, head, token, feature).
TOKEN_AXIS = 3


class PrefixCache:
    """A trie with a slot of `states` for each token. The least recently used leaf goes first.

    A token is always marked as used after its descendants, so it outlives them, and its slot
    can stand for its whole prefix.
    """

    def __init__(self, states: Tensor) -> None:
        self.states = states
        self._capacity = states.shape[TOKEN_AXIS]
        self._slots: OrderedDict[tuple[int, int], int] = OrderedDict()

    def __len__(self) -> int:
        return len(self._slots)

    def find(self, prompt: Ids) -> list[int]:
        """The slots of the longest known prefix."""
        slots: list[int] = []
        for token in prompt:
            slot = self._slots.get((slots[-1] if slots else _ROOT, token))
            if slot is None:
                break
            slots.append(slot)
        return slots

    def keep(self, prompt: Ids, states: Tensor, places: Sequence[int]) -> None:
        """Remember a prompt whose token `i` is at `places[i]` of `states`."""
        prompt = prompt[: self._capacity]
        slots = self.find(prompt)
        known = len(slots)
        # Gathered before the trie changes, since this is the step that can run out of memory.
        new_states = states[:, :, :, list(places[known : len(prompt)])]
        self._mark_used(prompt, slots)
        for token in prompt[known:]:
            full = len(self._slots) == self._capacity
            slot = self._slots.popitem(last=False)[1] if full else len(self._slots)
            self._slots[slots[-1] if slots else _ROOT, token] = slot
            slots.append(slot)
        self.states[:, :, :, slots[known:]] = new_states
        self._mark_used(prompt, slots)

    def _mark_used(self, prompt: Ids, slots: list[int]) -> None:
        for index in reversed(range(len(slots))):
            self._slots.move_to_end((slots[index - 1] if index else _ROOT, prompt[index]))
