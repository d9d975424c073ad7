from itertools import product

import numpy as np
import pytest
import torch
from scipy import linalg

from mocostream.core.operators.fields import warp
from mocostream.core.simulation.random_objects import smooth_flow
from mocostream.models import tensors
from mocostream.models.attention import ConvolutiveSelfAttention
from mocostream.models.unet import INPUTS, UNet


def by_the_equations(layer, image):
    """The layer's output for one feature map (channel, y, x), pixel by pixel and patch by patch."""
    rows, columns, side = *image.shape[1:], layer.patch
    x, y = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))
    placed = torch.cat([image, torch.tensor(np.stack([x, y]), dtype=torch.float32)])[None]
    margin = [(0, 0), (side // 2,) * 2, (side // 2,) * 2]
    maps = [
        np.split(np.pad(embed(placed)[0].numpy(), margin), layer.heads)
        for embed in (layer.query, layer.key, layer.value)
    ]
    strides = [int(np.ceil(size / layer.across)) for size in (rows, columns)] if layer.across else [3, 3]
    centres = list(product(range(0, rows, strides[0]), range(0, columns, strides[1])))
    heads = []
    for query, key, value in zip(*maps, strict=True):
        result = np.zeros_like(value)
        for y, x in product(range(rows), range(columns)):
            here, scores = np.s_[:, y : y + side, x : x + side], []
            for v, u in centres:
                patch = query[:, v : v + side, u : u + side]
                scores.append((key[here] * patch).sum() / max(np.linalg.norm(patch), 1e-4))
            for (v, u), share in zip(centres, np.exp(scores) / np.exp(scores).sum(), strict=True):
                result[here] += share * value[:, v : v + side, u : u + side]
        heads.append(result[:, side // 2 : -(side // 2), side // 2 : -(side // 2)])
    return image + layer.output(torch.tensor(np.concatenate(heads)))


@pytest.mark.parametrize(("heads", "patch", "across"), [(1, 3, 8), (3, 3, 3), (2, 5, 2), (1, 3, None)])
@torch.no_grad()
def test_the_batched_layer_follows_the_equations(heads, patch, across):
    torch.manual_seed(0)
    layer, images = ConvolutiveSelfAttention(3, 2, heads, patch, across).eval(), 10 * torch.randn(2, 3, 5, 7)
    expected = torch.stack([by_the_equations(layer, image) for image in images])
    torch.testing.assert_close(layer(images), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("side", range(3, 10))
def test_the_published_patches_cover_every_pixel(side):
    layer = ConvolutiveSelfAttention(1, across=None)
    numbers = torch.arange(1.0, side * side + 1).reshape(1, 1, side, side)
    seen = layer._patches(numbers, (layer._stride(side),) * 2)
    assert torch.isin(numbers, seen).all()


def random_unet(placement):
    torch.manual_seed(0)
    network = UNet(width=4, depth=3, placement=placement, heads=2)
    for parameter in network.heads.parameters():
        torch.nn.init.normal_(parameter)
    return network


@pytest.mark.parametrize(("placement", "layers"), [("before", 1), ("skips", 2), ("after", 1), ("none", 0)])
def test_each_placement_trains_all_its_weights(placement, layers):
    network = random_unet(placement)
    velocities = network(torch.randn(3, INPUTS, 16, 24), 3)
    velocities.square().sum().backward()
    assert velocities.shape == (3, 2, 8, 12)
    assert sum(isinstance(module, ConvolutiveSelfAttention) for module in network.modules()) == layers
    assert all(parameter.grad.any() for parameter in network.parameters())


@torch.no_grad()
def test_frames_see_their_own_sequence_and_no_other():
    network, inputs = random_unet("skips").eval(), torch.randn(4, INPUTS, 16, 16)
    before = network(inputs, 2)
    inputs[0] *= 20
    after = network(inputs, 2)
    assert not torch.equal(after[1], before[1])
    assert torch.equal(after[2:], before[2:])


def test_differentiable_warping_agrees_with_the_fields_of_the_core():
    rng = np.random.default_rng(0)
    image, field = rng.random((1, 14, 19), np.float32), smooth_flow(rng, (14, 19), 3)
    images, fields = torch.tensor(image[None]), torch.tensor(field[None])
    np.testing.assert_allclose(tensors.warped(images, fields)[0], warp(image, field), atol=1e-4)


def test_scaling_and_squaring_gives_the_matrix_exponential():
    generator, offsets = np.array([[0.05, -0.3], [0.3, 0]]), np.indices((40, 40))[::-1] - 20
    field = tensors.exponential(torch.tensor(np.tensordot(generator, offsets, 1)[None], dtype=torch.float32))
    expected = np.tensordot(linalg.expm(generator) - np.eye(2), offsets, 1)
    np.testing.assert_allclose(field[0, :, 10:30, 10:30], expected[:, 10:30, 10:30], atol=0.02)
