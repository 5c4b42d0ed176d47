"""Reads a batch as one tree of tokens, so that what sequences share is computed and held once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sidecar.providers.local.attention import group_rows, use_grouped_attention
from sidecar.providers.local.kv_buffer import KvBuffer
from sidecar.providers.local.prefixes import PrefixCache
from sidecar.providers.local.reader import Ids, Path, cache_keyword, shared_length
from sidecar.providers.local.resources import memory_bytes

# They take order from `position_ids` and the mask alone. The tests check each of them.
TREE_FAMILIES = frozenset(
    {"cohere", "gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral"}
    | {"mixtral", "olmo2", "phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3", "starcoder2"}
)
_MOST_CACHE_BYTES = 2 * 2**30


def reads_as_tree(config: Any) -> bool:
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
    # These two change every position's encoding with the length of the longest sequence.
    return config.model_type in TREE_FAMILIES and rope not in ("dynamic", "longrope")


class BatchLimits(NamedTuple):
    rows: int  # Sequences in a batch.
    prompt_tokens: int  # In a batch, beyond its first prompt. Each costs attention for the rest.
    pass_tokens: int  # Read in one forward pass.
    batch_tokens: int  # Held by a batch whose replies all reach their limit.
    cache_tokens: int  # Kept between batches.


def _default_limits(token_states: Tensor) -> BatchLimits:
    if token_states.device.type != "cuda":
        cached = min(memory_bytes() // 8, _MOST_CACHE_BYTES) // token_states.nbytes
        return BatchLimits(128, 1024, 384, 8192, min(cached, 65_536))
    free = torch.cuda.mem_get_info(token_states.device)[0] // token_states.nbytes
    return BatchLimits(512, 16_384, 2048, min(free // 3, 65_536), min(free // 8, 32_768))


class TokenTrie:
    """Sequences merged into a trie, in depth-first order: a token's ancestors come before it."""

    def __init__(self, sequences: Sequence[Ids]) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.owners: list[int] = []  # For each token, a sequence that passes through it.
        self.places: list[list[int]] = [[] for _ in sequences]
        previous: Ids = ()
        places: list[int] = []
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            shared, start = shared_length(previous, sequence), len(self.tokens)
            self.tokens += sequence[shared:]
            self.positions += range(shared, len(sequence))
            self.owners += [index] * (len(sequence) - shared)
            places = [*places[:shared], *range(start, len(self.tokens))]
            self.places[index], previous = places, sequence

    def membership(self, device: torch.device) -> Tensor:
        """For each sequence, which tokens are its own."""
        members = torch.zeros(len(self.places), len(self.tokens), dtype=torch.bool)
        for row, places in zip(members, self.places, strict=True):
            row[places] = True
        return members.to(device)


class TreeRows:
    def __init__(self, workspace: KvBuffer, visible: Tensor, logits: Tensor) -> None:
        self.logits = logits
        self._workspace = workspace
        self._visible = visible
        self._prompts = list(range(len(visible)))  # The one that each row continues.

    def advance(self, parents: Sequence[int], tokens: Sequence[int]) -> None:
        device, count = self._workspace.device, len(tokens)
        ancestors = self._visible[list(parents)]
        places = torch.arange(count, device=device) + ancestors.shape[1]
        self._workspace.positions[places] = ancestors.sum(dim=1)
        themselves = torch.eye(count, dtype=torch.bool, device=device)
        self._visible = torch.cat([ancestors, themselves], dim=1)
        self._prompts = [self._prompts[parent] for parent in parents]
        groups = group_rows(self._visible, self._prompts)
        self.logits = self._workspace.read(
            tokens, places, self._visible, range(count), row_groups=groups
        )


class TreeReader:
    def __init__(self, network: Any, limits: BatchLimits | None) -> None:
        use_grouped_attention(network)
        self._network = network
        self._token_states = _states_of_one_token(network)
        self._limits = limits or _default_limits(self._token_states)
        self.most_rows = self._limits.rows
        self.prefixes = PrefixCache(self._allocate(self._limits.cache_tokens))

    def fitting(self, demands: Sequence[tuple[Ids, int]]) -> int:
        first = len(demands[0][0])
        previous: Ids = ()
        read = written = 0
        for count, (prompt, room) in enumerate(demands):
            read += len(prompt) - shared_length(previous, prompt)
            written += room
            previous = prompt
            if read - first > self._limits.prompt_tokens:
                return count
            # A long prompt still gets company, or its samples would be drawn one by one.
            if read + written > max(self._limits.batch_tokens, first * 1.5):
                return count
        return len(demands)

    def start(self, prompts: Sequence[Ids], room: int) -> TreeRows:
        layout = TokenTrie(prompts)
        workspace = self._open(layout, room)
        ends = [places[-1] for places in layout.places]
        logits: dict[int, Tensor] = {}
        for places, rows in self._read(workspace, layout, prompts, ends):
            logits.update(zip(places, rows, strict=True))
        stacked = torch.stack([logits[end] for end in ends])
        return TreeRows(workspace, layout.membership(workspace.device), stacked)

    def follow(self, paths: Sequence[Path]) -> Iterator[tuple[list[Path], Tensor]]:
        stems = {Path(path.prompt, path.reply[:-1]) for path in paths if path.reply}
        leaves = [path for path in paths if path not in stems]
        layout = TokenTrie([leaf.prompt + leaf.reply for leaf in leaves])
        ending: dict[int, set[Path]] = {}
        for leaf, places in zip(leaves, layout.places, strict=True):
            for length, place in enumerate(places[len(leaf.prompt) - 1 :]):
                ending.setdefault(place, set()).add(Path(leaf.prompt, leaf.reply[:length]))
        prompts = [leaf.prompt for leaf in leaves]
        for ends, logits in self._read(self._open(layout, 0), layout, prompts, list(ending)):
            rows = [row for row, end in enumerate(ends) for _ in ending[end]]
            yield [path for end in ends for path in ending[end]], logits[rows]

    def _open(self, layout: TokenTrie, room: int) -> KvBuffer:
        workspace = KvBuffer(self._network, self._allocate(len(layout.tokens) + room))
        workspace.positions[: len(layout.tokens)] = torch.tensor(layout.positions)
        return workspace

    def _read(
        self, workspace: KvBuffer, layout: TokenTrie, prompts: Sequence[Ids], ends: Sequence[int]
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Compute what the cache lacks, and yield the logits at `ends` a pass at a time.

        `prompts` holds the start of each of the layout's sequences, which is what gets cached.
        """
        placed = dict(zip(prompts, layout.places, strict=True))
        wanted = set(ends)
        known = self._recall(workspace, placed) - wanted
        unread = [place for place in range(len(layout.tokens)) if place not in known]
        members = layout.membership(workspace.device)
        for start in range(0, len(unread), self._limits.pass_tokens):
            chunk = unread[start : start + self._limits.pass_tokens]
            places = torch.tensor(chunk, device=workspace.device)
            earlier = torch.arange(chunk[-1] + 1, device=workspace.device) <= places[:, None]
            visible = members[[layout.owners[place] for place in chunk], : chunk[-1] + 1] & earlier
            kept = [index for index, place in enumerate(chunk) if place in wanted]
            tokens = [layout.tokens[place] for place in chunk]
            logits = workspace.read(tokens, places, visible, kept)
            if kept:
                yield [chunk[index] for index in kept], logits
        for prompt, own_places in placed.items():
            self.prefixes.keep(prompt, workspace.states, own_places)

    def _recall(self, workspace: KvBuffer, prompts: dict[Ids, list[int]]) -> set[int]:
        """Copy in the cached prefixes, and say which places they filled."""
        slots: dict[int, int] = {}
        for prompt, places in prompts.items():
            slots.update(zip(places, self.prefixes.find(prompt), strict=False))
        if slots:
            targets, sources = torch.tensor([[*slots], [*slots.values()]], device=workspace.device)
            # Layer by layer, or a long conversation would be held a third time.
            own, cached = (
                each.transpose(2, 3).flatten(0, 1)
                for each in (workspace.states, self.prefixes.states)
            )
            for target, source in zip(own, cached, strict=True):
                target.index_copy_(0, targets, source.index_select(0, sources))
        return set(slots)

    def _allocate(self, tokens: int) -> Tensor:
        layers, pair, heads, _, features = self._token_states.shape
        # A token's heads lie side by side, so that picking out tokens copies whole rows.
        return self._token_states.new_empty(layers, pair, tokens, heads, features).transpose(2, 3)


def _states_of_one_token(network: Any) -> Tensor:
    """Shows the shape and type of the states, which configs describe in many ways."""
    token = torch.zeros(1, 1, dtype=torch.long, device=network.device)
    cache = getattr(network(input_ids=token, use_cache=True), cache_keyword(network))
    return torch.stack([torch.cat([layer.keys, layer.values]) for layer in cache.layers])
