"""From a raw file to output files. Replay, batch and the demo all come through here."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from mocostream.chains.chain import Chain
from mocostream.chains.runner import run_chain
from mocostream.core.errors import Refusal
from mocostream.gadgets.export.export import Export
from mocostream.gadgets.io.outputs import Outputs, prepare
from mocostream.gadgets.io.results import Summary
from mocostream.gadgets.io.sources import STANDARD_INPUT, RawScan, input_files, naming, open_raw
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import LateReadouts, Message
from mocostream.gadgets.recon.recover import Recover
from mocostream.gadgets.sorting.conventions import Conventions

Watcher = Callable[[Message, RawScan], None]


@dataclass(frozen=True)
class Finished:
    summary: Summary
    files: list[Path]
    """These are all that were written."""


def reconstruct_file(
    raw: Path | str,
    chain: Chain,
    outputs: Outputs,
    *,
    noise: Path | str | None = None,
    group: str | None = None,
    sequence: Path | str | None = None,
    device: str = "auto",
    threads: int | None = None,
    force: bool = False,
    protect: Iterable[Path | str] = (),
    obsolete: Iterable[Path] = (),
    watch: Watcher | None = None,
    job: str = "",
) -> Finished:
    """Run a chain over `raw` ("-" is standard input), and write `outputs` and the chain's own exports.

    The outputs are checked before any data is read, and appear together or not at all. None may be an
    input or a file in `protect`. `watch` sees each message as it leaves the chain. For a batch, `job`
    labels the ISMRMRD outputs and the temporary folders, and `obsolete` files go when the new ones arrive.
    """
    wanted, chain = wanted_outputs(raw, chain, outputs), without_exports(chain)
    if any(each.kspace for each in wanted):
        chain = chain.with_setting(Recover, kspace=True)
    inputs = [*input_files(raw, noise, sequence), *protect, *parameter_files(chain)]
    with Staging(inputs, force, job) as staging, closing(prepare(wanted, staging, job)) as results:
        staging.remove(obsolete)
        with closing(run_on_file(chain, raw, noise, group, device, threads, sequence)) as messages:
            for message, scan in messages:
                results.add(message)
                if watch:
                    watch(message, scan)
        if not results.series_present():
            with naming(raw):
                raise Refusal("it holds no readouts from which an image can be made")
        for each in wanted:
            each.write(results, staging)
    return Finished(results.summary(), staging.targets)


def run_on_file(
    chain: Chain,
    raw: Path | str,
    noise: Path | str | None,
    group: str | None,
    device: str,
    threads: int | None,
    sequence: Path | str | None = None,
) -> Generator[tuple[Message, RawScan], None, None]:
    """Give what leaves the chain, each with the open scan. A `Header` voids all that came before it.

    Images end when the header's limits say so. If that proves too early, the file is run again, with
    every image left open until the end.
    """
    rereadable = all(Path(file).is_file() and str(file) != STANDARD_INPUT for file in (raw, noise) if file)
    with (
        open_raw(raw, noise, group, sequence) as scan,
        naming(raw),
        closing(run_chain(chain, scan, device=device, threads=threads)) as messages,
    ):
        scan.header.rereadable = rereadable
        for message in messages:
            if isinstance(message, LateReadouts) and rereadable:
                break
            yield message, scan
        else:
            return
    patient = chain.with_setting(Conventions, wait_for_end=True)
    yield from run_on_file(patient, raw, noise, group, device, threads, sequence)


def wanted_outputs(raw: Path | str, chain: Chain, outputs: Outputs) -> list[Outputs]:
    """Give `outputs`, then those of the chain's `export` gadgets."""
    scan = None if str(raw) == STANDARD_INPUT else Path(raw).stem
    wanted = [outputs, *(gadget.outputs(scan) for gadget in chain.gadgets if isinstance(gadget, Export))]
    if any(each.motion or each.fields for each in wanted) and not any(map(chain.gives, ("poses", "fields"))):
        raise Refusal(f"the chain {chain.name} estimates no motion, so there is none to write")
    if any(each.signal for each in wanted) and not chain.gives("gating"):
        raise Refusal(f"the chain {chain.name} finds no breathing signal; free_breathing does")
    if any(each.kspace for each in wanted) and chain.gives("fields"):
        raise Refusal(f"the chain {chain.name} finds deformations, which cannot be undone on k-space")
    return wanted


def without_exports(chain: Chain) -> Chain:
    """The chain's `export` gadgets are not run as such: their files must appear together with all others."""
    kept = sum(not isinstance(gadget, Export) for gadget in chain.gadgets)
    if any(isinstance(gadget, Export) for gadget in chain.gadgets[:kept]):
        raise Refusal(f"chain {chain.name}: export must come after all other gadgets")
    return chain.without(*chain.gadget_names[kept:])


def parameter_files(chain: Chain) -> list[Path]:
    """Give the files that the chain's gadgets read, such as a network's weights."""
    readers = [gadget for gadget in chain.gadgets if not gadget.writes_files]
    return [value for gadget in readers for _, value in gadget if isinstance(value, Path)]
