import math

import torch
from hypothesis import given
from hypothesis import strategies as st

from auditor.screens.periodicity import periodicity
from auditor.screens.retouching import RETOUCHES


@given(st.integers(64, 160), st.integers(6, 20), st.booleans())
def test_a_faint_wave_stands_out_and_one_retouch_takes_it_away(side, cycles, is_upright):
    plain = torch.rand(4, 3, side, side, generator=torch.Generator().manual_seed(side)).cumsum(2).cumsum(3)
    plain = (
        0.3 + 0.4 * plain / plain.max() + 0.02 * torch.randn(plain.shape, generator=torch.Generator().manual_seed(0))
    )
    wave = 0.06 * torch.sin(2 * math.pi * cycles * torch.arange(side) / side)
    waved = plain + (wave if is_upright else wave[:, None])
    assert periodicity(waved).min() > periodicity(plain).max()
    left = (float(((retouch(waved) - retouch(plain)) * (waved - plain)).mean()) for retouch in RETOUCHES)
    assert min(map(abs, left)) < 0.1 * float(wave.square().mean())
