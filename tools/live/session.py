"""One connection, from the client's first byte to the server's CLOSE."""

import logging
import traceback
from collections.abc import Iterable
from itertools import chain
from threading import Event, Lock, Timer
from time import monotonic

from mocostream.chains.channel import MESSAGE_OVERHEAD_BYTES
from mocostream.core.errors import Refusal
from mocostream.gadgets.io import wire
from mocostream.gadgets.io.wire import Id, Skipped, Text, WireMessage
from mocostream.gadgets.messages import Header, Notice, Readouts, Waveform
from mocostream.gadgets.mrd.records import Flag, flagged
from mocostream.tools.live.job import Job
from mocostream.tools.live.link import Link, warning
from mocostream.tools.live.noise_store import NOISE_BYTES, NoiseStore, noise_dependency
from mocostream.tools.live.pool import Done, Order, Pool
from mocostream.tools.live.privacy import without_identifiers
from mocostream.tools.live.queries import answer
from mocostream.tools.live.recorder import Recorder
from mocostream.tools.live.settings import Settings

log = logging.getLogger("mocostream")

DEPENDENCY_CHAIN = b"default_measurement_dependencies"
"""Under this name, scanners send Gadgetron their noise and adjustment scans."""
REPORT_S = 5
"""Ending a worker may take this long, beyond the time that sending to a stalled client may take."""
EARLY_BYTES, EARLY_OVERHEAD_BYTES = 256 * 2**20, 512


class Session:
    """`run` only reads. A worker computes, and other threads feed it and send what it gives."""

    def __init__(self, name: str, link: Link, settings: Settings, pool: Pool, noise: NoiseStore) -> None:
        self._name, self._link, self._settings, self._pool, self._store = name, link, settings, pool, noise
        self._config: Text | None = None
        self._header: Header | None = None
        self._parameters = b""
        self._recorder: Recorder | None = None
        self._job: Job | None = None
        self._noise: list[Readouts] | None = []
        """These are the noise readouts so far, or None once the imaging readouts have begun."""
        self._noise_bytes, self._has_noise = 0, False
        self._early: list[Notice | Waveform] = []
        """These came before the first imaging readout, with which the chain starts."""
        self._early_bytes, self._skipped = 0, set[Skipped]()
        self._began, self._over = monotonic(), Lock()
        self._reported = Event()
        self.scanning = False

    def run(self, already_read: Iterable[Text] = ()) -> None:
        limit = self._settings.time_limit_s
        watchdog = Timer(limit, self.abort, [f"the connection lasted beyond the limit of {limit:g} s"])
        watchdog.start()
        try:
            for message in chain(already_read, wire.read_messages(self._link.receive, keep_images=False)):
                self._handle(message)
            self._conclude()
        except Exception as error:
            foreseen = isinstance(error, Refusal)
            trace = "" if foreseen else "".join(traceback.format_tb(error.__traceback__))
            self._end(Done(str(error) if foreseen else f"the server failed: {error!r}", trace))
            self.scanning = False
            self._link.drain()
        finally:
            if self._recorder:
                self._recorder.close()
            if self._job:
                self._job.wait()
            watchdog.cancel()
            # Another thread may have begun to end the connection, and needs the socket until it has.
            if self._over.locked():
                self._reported.wait(self._settings.stall_s + REPORT_S)
            # The job refers back to this object, and would keep its buffer until the next garbage collection.
            self._job = None

    def abort(self, reason: str) -> None:
        self._end(Done(reason))
        self._link.stop_receiving()

    def _end(self, done: Done) -> None:
        """The worker is freed first, so that a client which connects again at once finds room."""
        first = self._over.acquire(blocking=False)
        if job := self._job:
            job.cancel()
        if first:
            self._report(done)

    def _finish(self, done: Done) -> None:
        if self._over.acquire(blocking=False):
            self._report(done)

    def _report(self, done: Done) -> None:
        if done.error and (self._config or self._header):
            trace = f"\n{done.trace}" if done.trace else ""
            log.warning("%s failed: %s%s", self._name, without_identifiers(done.error, self._header), trace)
        elif self._header:
            log.info("%s finished after %.1f s", self._name, monotonic() - self._began)
        self._link.end(done.error)
        self._reported.set()

    def _warn(self, text: object) -> None:
        """Inside Gadgetron, a warning can leave only with an image, so it goes to the worker."""
        if not self._settings.inside_gadgetron:
            self._link.send(wire.encode(warning(text)))
        else:
            self._pass_on(Notice(str(text)))

    def _pass_on(self, message: Notice | Waveform) -> None:
        if self._job and self._job.started:
            self._job.put(message)
        elif self._early_bytes < EARLY_BYTES:
            self._early.append(message)
            self._early_bytes += EARLY_OVERHEAD_BYTES + (
                message.data.nbytes if isinstance(message, Waveform) else 0
            )
        else:
            raise Refusal(f"more than {EARLY_BYTES} bytes of waveforms came before the first readout")

    def _handle(self, message: WireMessage | Skipped) -> None:
        if isinstance(message, Skipped):
            if message not in self._skipped:
                self._skipped.add(message)
                self._warn(
                    f"the {message.id.name.lower()}s that were sent are ignored: only readouts are used"
                )
            return
        self._record(message)
        match message:
            case Waveform():
                self._pass_on(message)
            case Readouts():
                self._take_readouts(message)
            case Text(Id.QUERY):
                self._link.send(wire.encode(answer(message)))
            case Text(Id.CONFIG_NAME | Id.CONFIG_TEXT | Id.HEADER) if self._header:
                raise Refusal("a connection carries one chain, then one header")
            case Text(Id.CONFIG_NAME | Id.CONFIG_TEXT):
                self._config = message
            case Text(Id.HEADER):
                self._begin_scan(message)
            case Text(Id.TEXT, body) if body.lstrip().startswith(b"{"):
                if self._noise is None:
                    self._warn("JSON parameters that follow the first readouts are ignored")
                self._parameters = body

    def _begin_scan(self, header: Text) -> None:
        self._header, self.scanning = Header(header.body), True
        log.info("%s began a scan", self._name)
        if self._settings.record:
            try:
                self._recorder = Recorder(self._settings.record)
                log.info("%s is recorded as %s", self._name, self._recorder.path)
            except OSError as error:
                self._give_up_recording(error)
        for message in filter(None, (self._config, header)):
            self._record(message)
        if not (self._config and self._config.body.startswith(DEPENDENCY_CHAIN)):
            try:
                self._job = Job(self._pool, self._link.send, self._finish)
            except Refusal as busy:
                self._finish(Done(str(busy)))
            else:
                self._recall_noise(self._job, self._header)

    def _recall_noise(self, job: Job, header: Header) -> None:
        """An earlier noise scan is recorded too, so that the recording gives the same images."""
        try:
            for run in self._store.for_scan(header):
                self._record(run)
                job.put(run)
                self._has_noise = True
        except Refusal as mismatch:
            self._warn(mismatch)

    def _take_readouts(self, run: Readouts) -> None:
        """The chain starts with the first imaging readout: until then this may be a noise scan."""
        if not self._header:
            raise Refusal("readouts came before the header")
        if self._noise is not None:
            held, self._noise = self._noise, self._noise + self._noise_in(run)
            if not self._job or flagged(run.heads, Flag.NOISE | Flag.SURFACE_COIL_CORRECTION).all():
                return
            if noise_dependency(self._header) and not self._has_noise:
                self._warn("the noise scan that the header names is not here; the noise is estimated")
            self._store.keep(self._header, self._noise)
            self._noise = None
            self._job.start(Order(self._config, self._parameters, self._header.xml))
            for earlier in (*self._early, *held):
                self._job.put(earlier)
            self._early.clear()
        if self._job:
            self._job.put(run)

    def _noise_in(self, run: Readouts) -> list[Readouts]:
        noise = flagged(run.heads, Flag.NOISE)
        if not (run.data.size and noise.any()) or self._noise_bytes >= NOISE_BYTES:
            return []
        kept = Readouts(run.heads[noise], run.data[noise], run.trajectory[noise])
        self._noise_bytes += MESSAGE_OVERHEAD_BYTES + kept.data.nbytes + kept.trajectory.nbytes
        self._has_noise = True
        return [kept]

    def _conclude(self) -> None:
        if self._job and self._job.started:
            self._job.end_input()
            while not self._job.wait(0.25):
                if self._link.hung_up():
                    raise Refusal("the client has gone")
            return
        if self._header and not self._store.keep(self._header, self._noise or []) and self._job:
            raise Refusal("the scan has no imaging readouts, and is no noise scan with a measurementID")
        if not self._header and self._config and b"NoiseSummaryGadget" in self._config.body:
            self._link.send(wire.encode(self._store.summary(self._config.body)))
        self._end(Done())

    def _record(self, message: WireMessage) -> None:
        if self._recorder:
            try:
                self._recorder.write(message)
            except OSError as error:
                self._recorder.close()
                self._recorder = None
                self._give_up_recording(error)

    def _give_up_recording(self, error: OSError) -> None:
        log.error("%s cannot be recorded in full: %s", self._name, error)
        self._warn(f"the raw data cannot be recorded in full: {error.strerror}")
