"""The workloads of per_sample.cc in PyTorch, batched by hand."""

import random
from collections.abc import Callable
from itertools import accumulate

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence

VOCABULARY, WIDTH, SENTIMENTS, TAGS, SAMPLES = 10_000, 128, 5, 45, 32

# A node of a tree: its height, and its position among the nodes of that height.
Node = tuple[int, int]


class Forest:
    """Random trees, laid out so that the nodes of each height are one batch."""

    def __init__(self, draws: random.Random) -> None:
        self.draws = draws
        self.words: list[int] = []
        self.branches: list[list[tuple[Node, Node]]] = []  # by height, from 1
        self.roots = [self.grow(draws.randint(10, 30)) for _ in range(SAMPLES)]

    def grow(self, leaves: int) -> Node:
        if leaves == 1:
            self.words.append(self.draws.randrange(VOCABULARY))
            return 0, len(self.words) - 1
        split = self.draws.randint(1, leaves - 1)
        children = self.grow(split), self.grow(leaves - split)
        below = max(children)[0]
        if below == len(self.branches):
            self.branches.append([])
        self.branches[below].append(children)
        return below + 1, len(self.branches[below]) - 1

    def indices(self, device: str) -> tuple[torch.Tensor, ...]:
        """The words, each height's children in pairs, and the roots, sent in one transfer."""
        first_row = [0, *accumulate(map(len, self.branches), initial=len(self.words))]
        groups = [[child for pair in level for child in pair] for level in self.branches]
        groups.append(self.roots)
        rows = [first_row[height] + position for group in groups for height, position in group]
        everything = torch.tensor(self.words + rows).to(device, non_blocking=True)
        return tuple(everything.split([len(self.words), *map(len, groups)]))


def fused_adam(layers: list[nn.Module], device: str) -> torch.optim.Adam:
    """Moves the layers to the device, and gives their optimizer."""
    return torch.optim.Adam(nn.ModuleList(layers).to(device).parameters(), fused=True)


def build_tree_lstm(device: str, _mode: str) -> Callable[[], None]:
    embed, classify = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, SENTIMENTS)
    leaf, branch = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(2 * WIDTH, 5 * WIDTH)
    adam = fused_adam([embed, leaf, branch, classify], device)
    labels = torch.randint(SENTIMENTS, (SAMPLES,), device=device)
    draws = random.Random(1)

    def step() -> None:
        words, *levels, roots = Forest(draws).indices(device)
        write, show, candidate = leaf(embed(words)).chunk(3, 1)
        memory = write.sigmoid() * candidate.tanh()
        hidden = show.sigmoid() * memory.tanh()
        for children in levels:
            gates = branch(hidden.index_select(0, children).view(-1, 2 * WIDTH))
            write, keep_left, keep_right, show, candidate = gates.chunk(5, 1)
            left, right = memory.index_select(0, children).view(-1, 2 * WIDTH).chunk(2, 1)
            kept = keep_left.sigmoid() * left + keep_right.sigmoid() * right
            new = write.sigmoid() * candidate.tanh() + kept
            hidden = torch.cat([hidden, show.sigmoid() * new.tanh()])
            memory = torch.cat([memory, new])
        scores = classify(hidden.index_select(0, roots))
        adam.zero_grad()
        functional.cross_entropy(scores, labels, reduction="sum").backward()
        adam.step()

    return step


def build_tagger(device: str, _mode: str) -> Callable[[], None]:
    embed, classify = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(2 * WIDTH, TAGS)
    lstm = nn.LSTM(WIDTH, WIDTH, bidirectional=True)
    adam = fused_adam([embed, lstm, classify], device)
    draws = random.Random(1)

    def step() -> None:
        lengths = [draws.randint(5, 40) for _ in range(SAMPLES)]
        lengths.sort(reverse=True)
        words = torch.randint(VOCABULARY, (lengths[0], SAMPLES), device=device)
        tags = torch.randint(TAGS, (sum(lengths),), device=device)
        states, _ = lstm(pack_padded_sequence(embed(words), lengths))
        adam.zero_grad()
        functional.cross_entropy(classify(states.data), tags, reduction="sum").backward()
        adam.step()

    return step


def build_gru_words(device: str, _mode: str) -> Callable[[], None]:
    kinds, sentences = 1000, 20
    embed, gru, predict = nn.Embedding(kinds, 96), nn.GRU(96, 200, 2), nn.Linear(200, kinds)
    adam = fused_adam([embed, gru, predict], device)
    draws = random.Random(1)

    def step() -> None:
        lengths = sorted((draws.randint(8, 60) for _ in range(sentences)), reverse=True)
        words = torch.randint(kinds, (lengths[0], sentences), device=device)
        targets = torch.randint(kinds, (sum(lengths),), device=device)
        states, _ = gru(pack_padded_sequence(embed(words), lengths))
        adam.zero_grad()
        functional.cross_entropy(predict(states.data), targets, reduction="sum").backward()
        adam.step()

    return step


class GraphAttention(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.project = nn.Linear(inputs, WIDTH)
        self.source = nn.Parameter(0.1 * torch.randn(4, WIDTH // 4))
        self.target = nn.Parameter(0.1 * torch.randn(4, WIDTH // 4))

    def forward(
        self, x: torch.Tensor, sources: torch.Tensor, targets: torch.Tensor
    ) -> torch.Tensor:
        h = self.project(x).view(-1, 4, WIDTH // 4)
        scores = (h * self.source).sum(-1).index_select(0, sources)
        scores = scores + (h * self.target).sum(-1).index_select(0, targets)
        scores = functional.leaky_relu(scores, 0.2)
        zeros = h.new_zeros(h.shape[:2])
        places = targets[:, None].expand_as(scores)
        peaks = zeros.scatter_reduce(0, places, scores.detach(), "amax", include_self=False)
        powers = (scores - peaks.index_select(0, targets)).exp()
        weights = powers / zeros.index_add(0, targets, powers).index_select(0, targets)
        messages = weights[..., None] * h.index_select(0, sources)
        return functional.elu(torch.zeros_like(h).index_add_(0, targets, messages).flatten(1))


def build_gat(device: str, _mode: str) -> Callable[[], None]:
    """A step's graphs are joined into one."""
    layers: list[nn.Module] = [GraphAttention(inputs) for inputs in (32, WIDTH, WIDTH)]
    classify = nn.Linear(WIDTH, SENTIMENTS)
    adam = fused_adam([*layers, classify], device)
    draws = random.Random(1)
    molecules = []
    for nodes in (draws.randint(10, 60) for _ in range(512)):
        sources = torch.cat([torch.arange(nodes), torch.randint(nodes, (3 * nodes,))])
        edges = torch.stack([sources, torch.arange(nodes).repeat(4)])
        molecules.append((torch.randn(nodes, 32), edges))

    def step() -> None:
        features, edges = zip(*draws.choices(molecules, k=SAMPLES), strict=True)
        sizes = torch.tensor([len(one) for one in features])
        joined = torch.cat(edges, 1) + (sizes.cumsum(0) - sizes).repeat_interleave(4 * sizes)
        x, (sources, targets), owners, counts = (
            one.to(device, non_blocking=True)
            for one in (torch.cat(features), joined, torch.repeat_interleave(sizes), sizes)
        )
        for layer in layers:
            x = layer(x, sources, targets)
        means = x.new_zeros(SAMPLES, WIDTH).index_add_(0, owners, x) / counts[:, None]
        adam.zero_grad()
        functional.cross_entropy(classify(means), counts % SENTIMENTS, reduction="sum").backward()
        adam.step()

    return step


def build_transitions(device: str, _mode: str) -> Callable[[], None]:
    """The parsers that have not ended take each action together."""
    embed, hidden, act = (
        nn.Embedding(VOCABULARY, WIDTH),
        nn.Linear(3 * WIDTH, WIDTH),
        nn.Linear(WIDTH, 3),
    )
    adam = fused_adam([embed, hidden, act], device)
    draws = random.Random(1)

    def scores_of(states: list[tuple[int, int, int]]) -> torch.Tensor:
        words = torch.tensor(states).to(device, non_blocking=True)
        return act(hidden(embed(words).flatten(1)).tanh())

    def step() -> None:
        lengths = [draws.randint(5, 40) for _ in range(SAMPLES)]
        parsers = [([0, 0], [0, *draws.choices(range(1, VOCABULARY), k=n)]) for n in lengths]
        seen = []
        while parsers:
            states = [(stack[-2], stack[-1], buffer[-1]) for stack, buffer in parsers]
            seen += states
            with torch.no_grad():
                actions = scores_of(states).argmax(1).tolist()
            for (stack, buffer), best in zip(parsers, actions, strict=True):
                if len(buffer) > 1 and (best == 0 or len(stack) < 4):
                    stack.append(buffer.pop())
                else:
                    del stack[-2 if best == 1 else -1]
            parsers = [one for one in parsers if len(one[1]) > 1 or len(one[0]) > 3]
        # One pass over all states is quicker than a backward pass through each action.
        labels = torch.tensor([(top + ahead) % 3 for _, top, ahead in seen]).to(device)
        adam.zero_grad()
        functional.cross_entropy(scores_of(seen), labels, reduction="sum").backward()
        adam.step()

    return step
