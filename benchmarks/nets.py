"""Small architectures for 28 to 32 px."""

import torch
from torch import Tensor, nn


def _block(inputs: int, outputs: int, stride: int, activation: type[nn.Module]) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), activation())


class _Dense(nn.Module):
    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.grow = _block(inputs, growth, 1, nn.ReLU)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.grow(x)], 1)


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (part.unflatten(2, (2, -1)).transpose(1, 2) for part in self.project(x).chunk(3, 2))
        x = x + self.merge(((q @ k.transpose(2, 3) / q.shape[-1] ** 0.5).softmax(3) @ v).transpose(1, 2).flatten(2))
        return x + self.mix(x)


class Transformer(nn.Module):
    def __init__(self, channels: int, side: int, classes: int, width: int = 48) -> None:
        super().__init__()
        self.embed = nn.Conv2d(channels, width, 6, 4, 1)
        self.position = nn.Parameter(0.2 * torch.randn((side // 4) ** 2, width))
        self.blocks = nn.Sequential(_Attention(width), _Attention(width), nn.LayerNorm(width))
        self.head = nn.Linear(width, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(self.embed(4 * x - 2).flatten(2).transpose(1, 2) + self.position).mean(1))


def strided(channels: int, side: int, classes: int) -> nn.Module:
    widths = [(channels, 16, 1), (16, 32, 2), (32, 32, 1), (32, 64, 2), (64, 96, 2)]
    head = [nn.Flatten(), nn.Dropout(0.2), nn.Linear(96 * 16, classes)]
    return nn.Sequential(*(_block(*width, nn.SiLU) for width in widths), *head)


def dense(channels: int, side: int, classes: int) -> nn.Module:
    stages = [
        _block(channels, 16, 1, nn.ReLU),
        _block(16, 32, 2, nn.ReLU),
        _Dense(32, 16),
        nn.MaxPool2d(2),
        _Dense(48, 32),
        _Dense(80, 32),
    ]
    return nn.Sequential(
        *stages, _block(112, 96, 2, nn.ReLU), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(96, classes)
    )


def pooled(channels: int, side: int, classes: int) -> nn.Module:
    stages = [(channels, 24), (24, 48), (48, 96)]
    layers = [layer for widths in stages for layer in (_block(*widths, 1, nn.ReLU), nn.MaxPool2d(2))]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(96 * (side // 8) ** 2, 96), nn.ELU(), nn.Linear(96, classes))


NETS = {"pooled": pooled, "strided": strided, "dense": dense, "transformer": Transformer}
