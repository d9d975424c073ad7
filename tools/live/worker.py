"""The process that computes, one scan after another. `pool.Worker` is the other end of its pipes.

In: `Settings`, then for each scan an `Order`, its readouts, waveforms and notices, and None.
Out: a `Done` when it is warm, then for each scan the bytes for the client and a `Done`.
"""

import gc
import os
import pickle
import signal
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from queue import SimpleQueue
from threading import Thread
from typing import get_args

from mocostream.chains.api import reconstruct
from mocostream.chains.channel import Cancelled, Channel
from mocostream.chains.device import choose_device, release_memory
from mocostream.chains.runner import run_chain
from mocostream.core.errors import Refusal
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import simulate
from mocostream.gadgets.io import wire
from mocostream.gadgets.io.arrays import Sampling
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import Header, Message, Notice
from mocostream.tools.console import favour_latency, tune_interpreter
from mocostream.tools.live.link import PARAMETERS_READ
from mocostream.tools.live.output import for_client, with_warnings_in_images
from mocostream.tools.live.pool import Done, Order
from mocostream.tools.live.request import plan
from mocostream.tools.live.settings import Settings

WARM_UP_SCANS = [
    Protocol(matrix=32, coils=2, shots=4, shift_px=1, sampling=sampling) for sampling in get_args(Sampling)
]


def respond(order: Order, arrivals: Iterator[Message], settings: Settings) -> Iterator[bytes]:
    wanted, header = plan(order.config, order.parameters, settings), Header(order.header)
    notices = deque(Notice(f"the parameter {name!r} is unknown, and ignored") for name in wanted.ignored)

    def scan() -> Iterator[Message]:
        yield header
        for message in arrivals:
            if isinstance(message, Notice):
                notices.append(message)
            else:
                yield message

    def results() -> Iterator[Message]:
        """The server's own warnings go round the chain, whose gadgets might drop them."""
        for message in chain([None], run_chain(wanted.chain, scan(), device=settings.device), [None]):
            while notices:
                yield notices.popleft()
            if message is not None:
                yield message

    if order.parameters and not settings.inside_gadgetron:
        yield wire.encode(PARAMETERS_READ)
    stream = with_warnings_in_images(results()) if settings.inside_gadgetron else results()
    for message in for_client(stream, header, wanted.output):
        if not (settings.inside_gadgetron and isinstance(message, wire.Text)):
            yield wire.encode(message)


def warm_up(settings: Settings) -> Iterator[bytes]:
    """Check the operator's choices, then load the libraries and kernels that a scan needs."""
    choose_device(settings.device)
    wanted = plan(None, b"", settings).chain
    harmless = wanted.without(*(name for name, gadget in wanted.steps if gadget.writes_files))
    for protocol in WARM_UP_SCANS:
        # A chain need not suit these scans, and if it is broken a real scan will say so.
        with suppress(Exception):
            reconstruct(simulated_messages(simulate(protocol)), harmless, device=settings.device)
            break
    yield from ()


def relay(frames: Iterator[bytes], send: Callable[[bytes | Done], None]) -> None:
    try:
        for frame in frames:
            send(frame)
    except (Refusal, OSError) as error:
        send(Done(str(error)))
    except Exception as error:
        send(Done(f"the chain failed: {error!r}", "".join(traceback.format_tb(error.__traceback__))))
    else:
        send(Done())


def take_orders(receive: Callable, orders: SimpleQueue[tuple[Order, Channel]]) -> None:
    """When the server's pipe closes, this process ends at once, whatever it is computing."""
    try:
        while True:
            orders.put((receive(), readouts := Channel()))
            while (run := receive()) is not None:
                with suppress(Cancelled):
                    readouts.put(run)
            readouts.close()
    finally:
        os._exit(0)


def main() -> None:
    # A service manager may signal the whole group; it is for the server to end its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    tune_interpreter()
    favour_latency()
    # Whatever a gadget or a library prints must stay out of the pipe.
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def send(reply: bytes | Done) -> None:
        try:
            pickle.dump(reply, pipe, pickle.HIGHEST_PROTOCOL)
            pipe.flush()
        except OSError:
            os._exit(0)

    receive, orders = partial(pickle.load, sys.stdin.buffer), SimpleQueue[tuple[Order, Channel]]()
    settings = receive()
    Thread(target=take_orders, args=(receive, orders), daemon=True).start()
    relay(warm_up(settings), send)
    gc.freeze()
    while True:
        order, readouts = orders.get()
        relay(respond(order, readouts, settings), send)
        readouts.cancel()
        release_memory(settings.device)
        # A failed scan's arrays hang on its traceback, which only a collection frees.
        gc.collect()


if __name__ == "__main__":
    main()
