"""Sorting the scan of `dialects` into shots, and checking those against its closed form."""

from dataclasses import replace

from mocostream.gadgets.messages import EndOfImage, Notice, Shot
from mocostream.gadgets.prepare.accumulate_shots import AccumulateShots
from mocostream.gadgets.prepare.whiten_noise import WhitenNoise
from support.dialects import signal


def accumulated(messages, **settings):
    return list(AccumulateShots(**settings)(WhitenNoise()(iter(messages))))


def shots_in(messages):
    return sorted(
        (item for item in messages if isinstance(item, Shot)), key=lambda shot: (shot.key, shot.index)
    )


def moved_to(xp, shot):
    return replace(
        shot, **{name: xp.asarray(getattr(shot, name)) for name in ("data", "k", "measured", "colouring")}
    )


def notices_in(messages):
    return [str(item) for item in messages if isinstance(item, Notice)]


def assert_faithful(messages, protocol, scale=1, whole=True):
    """Shots are in order, and each sample lies where it was measured; if `whole`, none is missing."""
    counts = {}
    for message in messages:
        if isinstance(message, EndOfImage):
            counts[message.key] = None
        elif isinstance(message, Shot):
            assert message.index == counts.setdefault(message.key, 0)
            counts[message.key] += 1
            taken = message.measured > 0
            found = message.colouring.astype(complex) @ message.data[:, taken] / scale
            k, head = message.k[taken].astype(float), message.view.head
            k[:, :2] = k[:, :2] @ [head["read_dir"], head["phase_dir"]] @ protocol.axes()[:2].T
            true = signal(k, protocol.coils, message.key)
            assert abs(found - true).max() < 1e-3 * abs(true).max() + 6 * protocol.noise
    assert counts and not any(counts.values())
    if whole:
        images = protocol.slices * protocol.contrasts * protocol.repetitions
        assert not notices_in(messages)
        assert len(counts) == images
        samples = protocol.paths().size * protocol.partitions * protocol.averages * images
        assert sum(shot.measured.sum() for shot in shots_in(messages)) == samples
