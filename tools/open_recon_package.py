"""The files from which Docker builds a package for Siemens' Open Recon."""

import json
import re
from base64 import b64encode
from collections.abc import Sequence
from datetime import date
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

from mocostream.chains.chain import Chain
from mocostream.chains.loading import load_chain, shipped_chains
from mocostream.core.errors import Refusal
from mocostream.tools.live.open_recon import PARAMETERS
from mocostream.tools.live.output import split_output
from mocostream.tools.live.settings import SERVE_PORT

LABEL = "com.siemens-healthineers.magneticresonance.openrecon.metadata:1.1.0"
HOME = "/opt/mocostream"
CORES, MEMORY_MB = 4, 8192
"""The scanner starts the package only if it can spare this much."""


def package_files(source: str, overrides: Sequence[str]) -> dict[str, bytes]:
    """Give the content of each file by its name, for a chain and its settings."""
    chain = load_chain(source, split_output(overrides)[1])
    for name, gadget in chain.steps:
        foreign = not type(gadget).__module__.startswith("mocostream.")
        if foreign or any(isinstance(value, Path) for _, value in gadget):
            raise Refusal(f"{name} needs a file or a package that the container would not have")
    files, served = {}, source
    if source not in shipped_chains():
        own = re.sub(r"[^\w.-]", "_", Path(source).name, flags=re.ASCII)
        files[own], served = Path(source).read_bytes(), f"{HOME}/{own}"
    is_complex = any(getattr(gadget, "complex", False) for gadget in chain.gadgets)
    # The scanner's samples have the positive Fourier sign, and its viewer takes integers.
    settings = ["accumulate_shots.fourier_sign=1", f"output.pixels={'complex64' if is_complex else 'int16'}"]
    settings += overrides
    command = ["mocostream", "serve", "--host", "0.0.0.0", "--port", str(SERVE_PORT), "--chain", served]
    command += [word for setting in settings for word in ("--set", setting)]
    injector = "compleximage" if split_output(settings)[0].pixels == "complex64" else "image"
    specification = json.dumps(_specification(chain, Path(served).stem, injector), indent=2).encode() + b"\n"
    files["requirements.txt"] = _requirements(chain).encode()
    dockerfile = [
        "FROM python:3.11-slim",
        f"COPY {' '.join(files)} mocostream-{version('mocostream')}-*.whl {HOME}/",
        f"RUN pip install --no-cache-dir -r {HOME}/requirements.txt \\",
        f"    && pip install --no-cache-dir --no-deps {HOME}/*.whl",
        f'LABEL "{LABEL}"="{b64encode(specification).decode()}"',
        f"EXPOSE {SERVE_PORT}",
        f"CMD {json.dumps(command)}",
    ]
    return files | {"ApplSpec.json": specification, "Dockerfile": "\n".join([*dockerfile, ""]).encode()}


def _requirements(chain: Chain) -> str:
    """Pin mocostream's own dependencies to the versions that are installed here."""
    names = [re.split(r"[^\w-]", line)[0] for line in requires("mocostream") or () if "extra ==" not in line]
    # PyTorch adds several GB to the image, and our variant of LAPNet runs without it.
    needs_torch = any(
        name == "attention" or getattr(gadget, "architecture", "") == "published"
        for name, gadget in chain.steps
    )
    needed = [name for name in names if name != "torch" or needs_torch]
    return "".join(f"{name}=={version(name).partition('+')[0]}\n" for name in needed)


def _specification(chain: Chain, name: str, injector: str) -> dict[str, Any]:
    """It follows version 1.1.0 of Open Recon's schema. A server runs its own chain for this `id`."""
    release, identifier = ".".join(re.findall(r"\d+", version("mocostream"))[:3]), f"mocostream_{name}"
    unknown = ("manufacturer_address", "made_in", "material_number", "gtin", "udi")
    return {
        "general": {
            "name": {"en": f"mocostream {name}"},
            "version": release,
            "vendor": "mocostream",
            "information": {"en": chain.summary.strip() or "Motion-corrected reconstruction."},
            "id": identifier,
            "regulatory_information": {
                "device_trade_name": identifier,
                "production_identifier": release,
                "manufacture_date": f"{date.today():%Y/%m/%d}",
                **dict.fromkeys(unknown, ""),
                "safety_advices": "Research software, not for diagnosis.",
                "special_operating_instructions": "",
                "additional_relevant_information": "",
            },
        },
        "reconstruction": {
            "transfer_protocol": {"protocol": "ISMRMRD", "version": "1.4.1"},
            "port": SERVE_PORT,
            "emitter": "raw",
            "injector": injector,
            "can_process_adjustment_data": False,
            "can_use_gpu": False,
            "min_required_memory": MEMORY_MB,
            "min_count_required_cpu_cores": CORES,
            "content_qualification_type": "RESEARCH",
        },
        "parameters": [
            {
                "id": alias,
                "type": "string",
                "label": {"en": parameter.label},
                "information": {"en": f"{parameter.information} Empty keeps the package's setting."},
                "default": "",
            }
            for alias, parameter in PARAMETERS.items()
            if parameter.setting.partition(".")[0] in chain.gadget_names
        ],
    }
