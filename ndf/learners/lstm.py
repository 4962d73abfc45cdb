"""Text classifiers: an LSTM into logistic regression, and a bag of words.

Padding is on the right and is left out of the pooling, so it cannot change a prediction.
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from ndf.data.encoding.text import PAD, trimmed
from ndf.learners.learner import NEVER, PROXY_ADAMW, Learner, Proxy, Recipe, Task


class Lstm(nn.Module):
    def __init__(self, task: Task, embedding: int, hidden: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(task.tokens, embedding, padding_idx=PAD)
        self.embedding.weight.data *= 0.1
        self.lstm = nn.LSTM(embedding, hidden)
        self.head = nn.Linear(hidden, task.classes)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = trimmed(tokens).T.long()  # [length, n]
        # On a CPU, this has a quicker backward pass than the embedding's own look-up.
        words = self.embedding.weight.index_select(0, tokens.flatten()).unflatten(0, tokens.shape)
        with torch.autocast("cuda", enabled=False):  # cuDNN would use float16, whose gradients underflow
            states, _ = self.lstm(words)
        # Padding then never wins the max.
        states = states - 2 * (tokens == PAD).unsqueeze(-1).to(states.dtype)
        return self.head(states.max(0).values)


class BagOfWords(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.votes = nn.Parameter(torch.zeros(task.tokens, task.classes))

    def forward(self, tokens: Tensor) -> Tensor:
        real = (tokens != PAD).unsqueeze(-1)
        votes = self.votes.index_select(0, tokens.flatten().long()).view(*tokens.shape, -1)
        return (votes * real).sum(1) / real.sum(1).sqrt()


TUNED = Recipe(optimizer="adamw", lr=0.012, batch_size=32, epochs=2, weight_decay=0.01, warmup=0.1)
PAPER = Recipe(optimizer="adadelta", lr=1.0, batch_size=16, epochs=3)
PROXY = Proxy(recipe=PROXY_ADAMW, memorisation=1.0, leak=0.3)

BAG = Learner(
    name="bag",
    reads="text",
    network=BagOfWords,
    tuned=replace(TUNED, lr=0.03),
    paper=PAPER,
    proxy=PROXY,
    bfloat16_from=NEVER,
)
LSTM = Learner(
    name="lstm",
    reads="text",
    network=partial(Lstm, embedding=16, hidden=32),
    tuned=TUNED,
    paper=PAPER,
    small=BAG,
    proxy=PROXY,
    one_thread=True,
    grouped=True,
)
LARGE_LSTM = replace(
    LSTM, name="lstm-large", network=partial(Lstm, embedding=256, hidden=512), one_thread=False
)
