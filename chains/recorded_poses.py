"""A chain whose poses come from a file."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mocostream.chains.chain import Chain
from mocostream.chains.loading import load_chain, parse_chain
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.inputs.pose_table import read_pose_table

GADGET = "read_poses"


def load_with_poses(source: str, overrides: Sequence[str], poses: Path) -> Chain:
    """Load a chain with `read_poses` in place of the gadget that first gives poses, and check the file."""
    own = [override for override in overrides if override.strip().startswith(f"{GADGET}.")]
    chain = load_chain(source, [override for override in overrides if override not in own])
    place = next((index for index, gadget in enumerate(chain.gadgets) if "poses" in gadget.gives), None)
    if place is None:
        raise Refusal(f"the chain {chain.name} has no tracker whose poses {poses} could replace")
    read_pose_table(poses)
    entries = chain.settings()
    entries[place] = {GADGET: entries[place].get(GADGET, {}) | {"file": str(poses.absolute())}}
    text = json.dumps({"gadgets": entries}, ensure_ascii=False).encode()
    return replace(parse_chain(text, f"chain {chain.name}", own), name=chain.name, summary=chain.summary)
