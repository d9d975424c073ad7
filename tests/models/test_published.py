"""The networks as their papers describe them."""

import numpy as np
import pytest
import torch

from mocostream.core.arrays import to_host
from mocostream.core.errors import Refusal
from mocostream.core.fourier import to_kspace
from mocostream.core.motion.lap.kspace import Pairs
from mocostream.core.simulation.random_objects import organs
from mocostream.models import lapnet_cnn
from mocostream.models.attention import ConvolutiveSelfAttention
from mocostream.models.networks import NETWORKS, loaded, untrained
from mocostream.models.published_unet import PairNetwork, SequenceNetwork, register_frames
from mocostream.models.registration import register
from mocostream.models.storage import SHIPPED, load_weights


@pytest.fixture
def few_patches(monkeypatch):
    monkeypatch.setattr(lapnet_cnn, "STRIDES", {2: 8, 3: 8})


def count(model):
    return sum(each.numel() for each in NETWORKS[model]().parameters())


def test_the_default_sizes_are_the_published_ones():
    assert count("lapnet-cnn") == 16_377_026
    assert count("csa-pair") == pytest.approx(3e6, rel=0.05)


def test_a_tapered_patch_is_its_centred_spectrum():
    patches = np.random.default_rng(0).standard_normal((1, 2, 33, 33), np.float32)
    parts = lapnet_cnn.tapered(torch.tensor(patches)).numpy()[0]
    found, expected = parts[::2] + 1j * parts[1::2], to_kspace(patches[0])
    expected[:, 16, 16] = 0
    np.testing.assert_allclose(found / abs(found).max(), expected / abs(expected).max(), atol=1e-5)


def test_the_shipped_convolutions_find_a_shift_and_untrained_ones_do_not(few_patches, tmp_path, xp):
    image = xp.asarray(organs(np.random.default_rng(0), (96, 128)))
    moved = xp.roll(image, (-2, 3), (0, 1))[None]
    untrained("lapnet-cnn", 0, width=2).write(tmp_path / "untrained")

    def shift(method, **options):
        return np.median(to_host(register(image, moved, method, **options))[0], (1, 2))

    np.testing.assert_allclose(shift("lapnet-cnn"), [3, -2], atol=0.6)
    np.testing.assert_allclose(shift("lapnet-cnn", backward=True), [-3, 2], atol=0.6)
    assert not shift("lapnet", weights=tmp_path / "untrained").any()
    assert (SHIPPED / "lapnet-cnn.safetensors").stat().st_size < 5e6


def test_orthogonal_planes_give_all_three_components():
    volume = organs(np.random.default_rng(0), (48, 48, 64))
    pairs = Pairs(volume[None], np.roll(volume, (3, -3, 1), (0, 1, 2))[None])
    field = lapnet_cnn.register_patches(pairs, loaded(load_weights("lapnet-cnn"), "cpu"), stride=8)[0]
    found = np.median(field[:, 12:-12, 12:-12, 12:-12], (1, 2, 3))
    assert np.linalg.norm(found - [1, -3, 3]) < 0.45 * np.linalg.norm([1, -3, 3])


@pytest.mark.parametrize(("placement", "layers"), [("before", 1), ("skips", 2), ("after", 1), ("none", 0)])
def test_the_sequence_network_has_eight_attention_channels_a_frame_and_trains_them(placement, layers):
    torch.manual_seed(0)
    network = SequenceNetwork(frames=3, width=6, depth=3, placement=placement, side=8)
    torch.nn.init.normal_(network.output.weight, std=0.1)
    fields = network(torch.randn(2, 3, 8, 8))
    fields.square().sum().backward()
    attention = [each for each in network.modules() if isinstance(each, ConvolutiveSelfAttention)]
    assert fields.shape == (2, 3, 2, 8, 8)
    assert [layer.output.in_channels for layer in attention] == [24] * layers
    assert all(parameter.grad.any() for parameter in network.parameters())


@torch.no_grad()
def test_the_reference_takes_the_middle_place_and_fields_come_in_the_images_pixels(xp):
    network, images = SequenceNetwork(frames=3, width=3, depth=2, side=8).eval(), xp.ones((3, 16, 32))
    network.output.bias.copy_(torch.tensor([1, 0, 5, 5, 0, -1]))
    network.to(torch.from_dlpack(images).device)
    fields = to_host(register_frames(Pairs(images[:1], images[1:]), network))
    np.testing.assert_allclose(fields.mean((2, 3)), [[4, 0], [0, -2]], atol=1e-4)
    with pytest.raises(Refusal, match="sequences of 3 frames, not 2"):
        register_frames(Pairs(images[:1], images[2:]), network)


def test_a_side_that_the_levels_cannot_halve_is_refused():
    with pytest.raises(Refusal, match="in steps of 8"):
        PairNetwork(side=100)
