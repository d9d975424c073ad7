"""`mocostream deploy`: install a chain in a Gadgetron, or package it for Siemens' Open Recon."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from mocostream.core.errors import Refusal
from mocostream.tools.console import ForceOption, SetOption
from mocostream.tools.live.settings import LOOPBACK, Settings


def command(
    chain: Annotated[str, typer.Argument(help="A shipped chain, or a YAML or XML file.")] = "rigid",
    gadgetron_home: Annotated[
        Path | None, typer.Option(envvar="GADGETRON_HOME", help="The folder that holds share/gadgetron.")
    ] = None,
    overrides: SetOption = None,
    connect: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT",
            help="Use a running `mocostream external`, not a new process for each scan.",
        ),
    ] = None,
    force: ForceOption = False,
    open_recon: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write a package's specification and Dockerfile instead."),
    ] = None,
) -> None:
    """Write a Gadgetron XML chain, in the environment in which Gadgetron starts; or an Open Recon package."""
    if open_recon and connect:
        raise Refusal("--connect is for a Gadgetron, so it cannot go with --open-recon")
    if open_recon:
        for_open_recon(chain, open_recon, overrides or [], force)
    elif gadgetron_home:
        for_gadgetron(chain, gadgetron_home, overrides or [], connect, force)
    else:
        raise Refusal("say where to deploy: --gadgetron-home FOLDER, or --open-recon FOLDER")


def write_changed(files: dict[Path, bytes], chain: str, force: bool) -> None:
    from mocostream.gadgets.io.staging import staged

    changed = [path for path in files if not (path.is_file() and path.read_bytes() == files[path])]
    with staged(changed, [chain], force) as temporaries:
        for path, temporary in zip(changed, temporaries, strict=True):
            temporary.write_bytes(files[path])
    for path in files:
        print("wrote" if path in changed else "up to date:", path)


def for_open_recon(chain: str, folder: Path, overrides: list[str], force: bool) -> None:
    from mocostream.tools.open_recon_package import package_files

    files = package_files(chain, overrides)
    write_changed({folder / name: content for name, content in files.items()}, chain, force)
    print("No scanner has run such a package yet. Build it in a clone of mocostream:")
    print(f"  pip wheel --no-deps --wheel-dir {shlex.quote(str(folder))} .")
    print(f"  docker build --platform linux/amd64 --tag mocostream {shlex.quote(str(folder))}")


def for_gadgetron(
    chain: str, gadgetron_home: Path, overrides: list[str], connect: str | None, force: bool
) -> None:
    from mocostream.gadgets.io.wire import Id, Text
    from mocostream.tools.live import gadgetron_files
    from mocostream.tools.live.client import parse_address
    from mocostream.tools.live.request import plan

    share = gadgetron_home / "share" / "gadgetron"
    if not (share / "config").is_dir():
        raise Refusal(f"{gadgetron_home} is not a Gadgetron's home: it has no share/gadgetron/config")
    if connect:
        host, port = parse_address(connect if ":" in connect else f"{LOOPBACK}:{connect}")
        action = gadgetron_files.connect(host, port)
    else:
        action = gadgetron_files.execute(gadgetron_files.GUARD_MODULE)
    xml = gadgetron_files.gadgetron_xml(chain, overrides, action)
    plan(Text(Id.CONFIG_TEXT, xml), b"", Settings(inside_gadgetron=True))

    target = share / "config" / gadgetron_files.file_name(chain)
    files = {target: xml}
    if not connect:
        print(f"Gadgetron will start {checked_python(share / 'python', gadgetron_files.ENTRY_MODULE)}")
        files[share / "python" / f"{gadgetron_files.GUARD_MODULE}.py"] = gadgetron_files.GUARD_SOURCE.encode()
    write_changed(files, chain, force)
    print("Try it:")
    if connect:
        print(f"  mocostream external --host {shlex.quote(host)} --port {port} &")
    print(f"  gadgetron_ismrmrd_client -f raw.h5 -c {shlex.quote(target.name)} -o images.h5")


def checked_python(modules: Path, entry: str) -> str:
    """Give the interpreter that Gadgetron finds on the PATH, once it has imported all that a scan needs."""
    found = filter(None, map(shutil.which, ("python", "python3")))
    check = "import sys; sys.exit(sys.version_info < (3, 6))"
    python = next((name for name in found if not subprocess.run([name, "-c", check]).returncode), None)
    if python is None:
        raise Refusal("Gadgetron needs python or python3 on its PATH, and there is none")
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(modules)]))
    imports = subprocess.run(
        [python, "-c", f"import gadgetron, {entry}, mocostream.tools.live.worker"],
        env=os.environ | {"PYTHONPATH": path},
        cwd=modules.parent,
        capture_output=True,
        text=True,
    )
    if imports.returncode:
        cause = imports.stderr.strip().rpartition("\n")[2]
        raise Refusal(
            f"Gadgetron would start {python}, which fails with {cause!r}; install mocostream[gadgetron] "
            f"there, or put {Path(sys.executable).parent} first on Gadgetron's PATH"
        )
    return python
