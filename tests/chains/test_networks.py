"""What each trained network adds to its chain. These fail with untrained weights, and without the gadget."""

from dataclasses import replace

import numpy as np
import pytest

from mocostream.chains.api import reconstruct
from mocostream.chains.loading import load_chain
from mocostream.core.metrics import end_point_error, tissue
from mocostream.core.motion.dense.fitting import FieldFit
from mocostream.core.motion.dense.pyramid import REGISTERED_BLADES
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import simulate
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.motion import _registration
from mocostream.models import lapnet, lapnet_cnn, networks

BREATHING = Protocol(matrix=64, coils=1, shots=8, lines=12, golden=True, motion="breathing", shift_px=6)
HEARTBEAT = replace(BREATHING, motion="heartbeat", shift_px=4, shots=5, lines=24)
WITH_FAT = Protocol.scanner(
    matrix=64, coils=3, shots=6, lines=16, motion="breathing", shift_px=3, bandwidth_hz=1500
)


def field_error(scan, chain):
    """The mean error where tissue moves, as a share of the motion."""
    found, lengths = reconstruct(simulated_messages(scan), chain, threads=1), np.hypot(*scan.fields.std(0))
    assert not [text for text in found.warnings if "failed" in text]
    moving = tissue(scan.truth[0]) & (lengths > 0.3 * lengths.max())
    errors = [
        sum(
            end_point_error(share * ours, true, moving)
            for ours, true in zip(found.motion[0].fields, scan.fields, strict=True)
        )
        for share in (1, 0)
    ]
    return errors[0] / errors[1]


@pytest.mark.parametrize(
    ("name", "gadget", "protocols", "share"),
    [
        ("nonrigid", "lapnet", [WITH_FAT], 0.96),
        ("attention", "attention", [HEARTBEAT], 0.8),
    ],
)
def test_trained_weights_give_better_first_fields_than_untrained(name, gadget, protocols, share, tmp_path):
    blank = lapnet.untrained(0) if gadget == "lapnet" else networks.untrained("csa", 0, width=2)
    blank.write(tmp_path / "untrained")
    scans, settings = list(map(simulate, protocols)), [f"{gadget}.matrix=64"]
    trained, untrained = (
        sum(field_error(scan, load_chain(name, settings + more).without("refine_fields")) for scan in scans)
        for more in ([], [f"{gadget}.weights={tmp_path}/untrained"])
    )
    assert trained < share * untrained


def test_blades_that_are_registered_together_get_the_fields_that_each_would_alone(monkeypatch):
    scan, chain = (
        simulate(replace(BREATHING, shots=12)),
        load_chain("nonrigid", ["recover_fields.iterations=0"]),
    )
    counts, register = [], _registration.register

    def counted(reference, moving, *arguments, **options):
        counts.append(len(moving))
        return register(reference, moving, *arguments, **options)

    def fields():
        return reconstruct(simulated_messages(scan), chain.without("refine_fields")).motion[0].fields

    monkeypatch.setattr(_registration, "register", counted)
    together = fields()
    monkeypatch.setattr(_registration, "_waits", lambda shots: False)
    np.testing.assert_allclose(together, fields(), atol=0.01 * abs(together).max())
    assert counts == [8, 2, 1] + [1] * 11


def test_a_short_refinement_ends_nearer_with_lapnet_than_without():
    scan, chain = simulate(BREATHING), load_chain("nonrigid", ["refine_fields.effort=0.1"])
    assert field_error(scan, chain) < 0.8 * field_error(scan, chain.without("lapnet"))


def test_refinement_starts_from_the_attention_networks_fields_of_all_blades(monkeypatch):
    known, extend = [], FieldFit.extend

    def noted(fit, shots, guess):
        known.append((len(fit), len(shots), fit.pyramid))
        extend(fit, shots, guess)

    monkeypatch.setattr(FieldFit, "extend", noted)
    monkeypatch.setattr(FieldFit, "settle", None)
    field_error(simulate(HEARTBEAT), load_chain("attention", ["refine_fields.effort=0.1"]))
    assert known[-1] == (0, HEARTBEAT.shots, REGISTERED_BLADES)


def test_the_lapnet_gadget_serves_the_published_network(monkeypatch):
    monkeypatch.setattr(lapnet_cnn, "STRIDES", {2: 8})
    scan = simulate(replace(HEARTBEAT, motion="breathing"))
    chain = load_chain("nonrigid", ["lapnet.architecture=published", "lapnet.matrix=64"])
    assert field_error(scan, chain.without("track_viterbi", "refine_fields")) < 0.4
