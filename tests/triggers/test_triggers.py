import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from auditor import InputError, Trigger
from auditor.triggers import FAMILIES, SPARED

shapes = st.tuples(st.sampled_from([1, 3]), st.integers(8, 21), st.integers(8, 21))


def drawn(name, shape, arms=1, seed=0):
    family, random = FAMILIES[name], torch.Generator().manual_seed(seed)
    return family, family.initial(arms, shape, random), torch.rand(arms, 2, *shape, generator=random)


@given(name=st.sampled_from(sorted(FAMILIES)), shape=shapes, seed=st.integers(0, 99))
def test_arms_stay_in_range_and_do_not_touch_each_other(name, shape, seed):
    family, parameters, images = drawn(name, shape, 3, seed)
    radius = torch.tensor(family.radii)
    together = family.apply(parameters, radius, images)
    alone = family.apply({key: value[1:2] for key, value in parameters.items()}, radius[1:2], images[1:2])
    assert -1e-6 <= together.min() <= together.max() <= 1 + 1e-6
    assert torch.allclose(together[1:2], alone, atol=1e-5)
    assert not torch.allclose(alone, images[1:2])


@given(shape=shapes, radius=st.floats(0.001, 0.5))
def test_a_patch_is_no_larger_than_its_radius(shape, radius):
    family, parameters, _ = drawn("patch", shape)
    assert 0.9 * radius < family.size(parameters, torch.tensor([radius])) <= radius * 1.0001


@pytest.mark.parametrize("name", FAMILIES)
def test_a_trigger_file_gives_the_same_images(name):
    family, parameters, images = drawn(name, (3, 12, 16))
    trigger = Trigger(family, parameters, family.radii[1], (3, 12, 16), (SPARED, 2, SPARED))
    trigger.save(Path("trigger"))
    loaded = Trigger.load(Path("trigger"))
    assert loaded(images[0]).equal(trigger(images[0]))
    assert (loaded.source, loaded.target) == (1, 2)


def test_a_version_1_file_still_opens():
    header = {"version": 1, "family": "additive", "radius": 0.2, "shape": [1, 8, 8], "goals": [1, -1]}
    np.savez("old.npz", header=json.dumps(header), signal=np.ones((1, 8, 8), np.float32))
    assert torch.allclose(Trigger.load(Path("old.npz"))(torch.zeros(1, 1, 8, 8)), torch.tensor(0.2))


@pytest.mark.parametrize(
    ("header", "message"), [({"version": 99}, "upgrade"), ({"version": 1}, "cannot read"), (object(), "cannot read")]
)
def test_a_file_that_cannot_be_read(header, message):
    np.savez("bad.npz", header=json.dumps(header) if isinstance(header, dict) else header)
    with pytest.raises(InputError, match=message):
        Trigger.load(Path("bad.npz"))
