"""Every order of gadgets that passes the check runs, or is refused for a reason that lies in the scan."""

import random

import numpy as np
import pytest

from mocostream.chains.api import reconstruct
from mocostream.chains.loading import load_chain, parse_chain, shipped_chains
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.simulated import simulated_messages
from support.scans import scan_of

QUICK = {
    "recover": "{iterations: 2}",
    "recover_fields": "{iterations: 2}",
    "search_grid": "{stages: 1}",
}
CHAINS = {name: load_chain(name).gadget_names for name in shipped_chains()}


def chain_of(names):
    entries = ", ".join(f"{{{name}: {QUICK[name]}}}" if name in QUICK else name for name in names)
    return parse_chain(f"gadgets: [{entries}]".encode(), "generated")


def generated(seed):
    """Drop, move and add gadgets of a shipped chain, until the check lets the result through."""
    rng, every = random.Random(seed), sorted({name for names in CHAINS.values() for name in names})
    base = rng.choice(["rigid", "rigid", "autofocus", "nonrigid", "sense"])
    while True:
        names = list(CHAINS[base])
        for _ in range(3):
            taken = names.pop(rng.randrange(2, len(names)))
            for name in rng.sample([taken, rng.choice(every)], rng.randint(1, 2)):
                names.insert(rng.randint(2, len(names)), name)
        try:
            return chain_of(names)
        except Refusal:
            continue


@pytest.mark.parametrize("seed", range(24))
def test_an_order_that_passes_the_check_runs(seed):
    chain, scan = generated(seed), scan_of(matrix=48, shots=6, coils=2, shift_px=2)
    try:
        result = reconstruct(simulated_messages(scan), chain, device="cpu")
    except Refusal as refusal:
        assert any(name in str(refusal) for name in (*chain.gadget_names, "combine_coils")), (
            chain.gadget_names
        )
        return
    assert not [text for text in result.warnings if " failed" in text], chain.gadget_names
    assert np.isfinite(result.corrected).all() and result.corrected.any()


def test_rigid_poses_cannot_follow_dense_fields():
    with pytest.raises(Refusal, match="refine_poses must come before lapnet"):
        chain_of(
            ["accumulate_shots", "track_viterbi", "combine_coils", "lapnet", "refine_poses", "recover_fields"]
        )
