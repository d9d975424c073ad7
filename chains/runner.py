"""Running a chain over a stream of messages. Files, sockets and Gadgetron all come through here."""

import json
import os
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import groupby

from threadpoolctl import threadpool_limits

from mocostream.chains.chain import Chain
from mocostream.chains.channel import Channel, read_ahead
from mocostream.chains.device import choose_device
from mocostream.chains.lanes import Lanes
from mocostream.chains.workers import Cores
from mocostream.gadgets.base import Gadget, StackGadget
from mocostream.gadgets.messages import EndOfImage, Image, Key, Message, Notice


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_chain(
    chain: Chain, messages: Iterable[Message], *, device: str = "auto", threads: int | None = None
) -> Generator[Message, None, None]:
    """Give what leaves the chain, in order of completion, for a `Header` followed by `Readouts`.

    `messages` is pulled on a thread of its own. `threads` bounds the cores in use; the default is all.
    Whatever fails, in the source or in a gadget, is raised here.
    """
    device, threads = choose_device(device), threads or available_cores()
    attributes = {
        "MocostreamVersion": version("mocostream"),
        "MocostreamChain": chain.name,
        "MocostreamSettings": json.dumps(chain.settings()),
    }
    with ExitStack() as cleanup:
        cleanup.enter_context(threadpool_limits(1, "blas"))
        source = Channel()
        cleanup.callback(source.cancel)
        stream = read_ahead(messages, source)
        cores = Cores(threads, device)
        stages = [(scope, list(group)) for scope, group in groupby(chain.steps, lambda step: _scope(step[1]))]
        for index, (scope, group) in enumerate(stages):
            if scope == "scan":
                for _, gadget in group:
                    stream = gadget(stream)
                continue
            later = [scope for scope, _ in stages[index + 1 :]]
            lanes = Lanes(group, cores, in_order="stack" in later)
            cleanup.push(partial(_stop, lanes))
            stream = source = lanes(stream, source)
            if later[:1] in ([], ["scan"]):
                stream = _annotated(stream, attributes)
        yield from stream


def _stop(lanes: Lanes, kind: type[BaseException] | None, *_: object) -> None:
    """After Ctrl-C, or once the consumer has gone, nobody waits for the lanes to reach their next pause."""
    lanes.stop(wait=kind is None or issubclass(kind, Exception))


def _scope(gadget: Gadget) -> str:
    return "stack" if isinstance(gadget, StackGadget) else "image" if gadget.per_image else "scan"


def _annotated(stream: Iterator[Message], attributes: dict[str, str]) -> Iterator[Message]:
    """Let each image carry how it was made, and the warnings that bear on it."""
    notices: dict[Key | None, list[str]] = defaultdict(list)
    for message in stream:
        if isinstance(message, Notice):
            notices[message.key].append(message.text)
        elif isinstance(message, EndOfImage):
            notices.pop(message.key, None)
        elif isinstance(message, Image):
            warnings = dict.fromkeys([*notices[None], *notices[message.key], *message.warnings])
            message = replace(
                message, warnings=tuple(warnings), attributes={**attributes, **message.attributes}
            )
        yield message
