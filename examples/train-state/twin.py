"""The model of train.py in PyTorch. Flax's epsilon and its form of gelu are not PyTorch's defaults."""

import torch
from torch import nn

LAYERS, WIDTH, HEADS, MLP, FEATURES = 2, 16, 2, 40, 3
EPSILON = 1e-6


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH, EPSILON)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, bias=False, batch_first=True)
        self.mlp_norm = nn.LayerNorm(WIDTH, EPSILON)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, MLP), nn.GELU(approximate="tanh"), nn.Linear(MLP, WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.attention_norm(x)
        x = x + self.attention(normed, normed, normed, need_weights=False)[0]
        return x + self.mlp(self.mlp_norm(x))


class Flow(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed_points = nn.Linear(FEATURES, WIDTH)
        self.embed_time = nn.Linear(1, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm = nn.LayerNorm(WIDTH, EPSILON)
        self.velocity = nn.Linear(WIDTH, FEATURES)

    def forward(self, points: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        x = self.embed_points(points) + self.embed_time(time[:, None, None])
        return self.velocity(self.norm(self.blocks(x)))
