"""The model of train.py in PyTorch. Its names are its own, and it fuses the query, key and value."""

import torch
from torch import nn

LAYERS, WIDTH, HEADS, POSITIONS, VOCABULARY = 6, 24, 3, 16, 50


class MiniGPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(POSITIONS, WIDTH)
        self.blocks = nn.ModuleList(nn.MultiheadAttention(WIDTH, HEADS, batch_first=True) for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        length = ids.shape[1]
        future = torch.ones(length, length, dtype=torch.bool).triu(1)
        x = self.tokens(ids) + self.positions(torch.arange(length))
        for attention in self.blocks:
            x = x + attention(x, x, x, attn_mask=future, need_weights=False)[0]
        return self.head(x)
