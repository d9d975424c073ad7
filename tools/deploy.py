"""`mocostream deploy`: install a chain in a Gadgetron."""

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
    chain: Annotated[str, typer.Argument(help="A shipped chain, or a YAML or XML file.")],
    gadgetron_home: Annotated[
        Path, typer.Option(envvar="GADGETRON_HOME", help="The folder that holds share/gadgetron.")
    ],
    overrides: SetOption = None,
    connect: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT",
            help="Use a running `mocostream external`, not a new process for each scan.",
        ),
    ] = None,
    force: ForceOption = False,
) -> None:
    """Write a Gadgetron XML chain. Run this in the environment in which Gadgetron starts."""
    from mocostream.gadgets.io.staging import staged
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
    xml = gadgetron_files.gadgetron_xml(chain, overrides or [], action)
    plan(Text(Id.CONFIG_TEXT, xml), b"", Settings(inside_gadgetron=True))

    target = share / "config" / gadgetron_files.file_name(chain)
    files = {target: xml}
    if not connect:
        print(f"Gadgetron will start {checked_python(share / 'python', gadgetron_files.ENTRY_MODULE)}")
        files[share / "python" / f"{gadgetron_files.GUARD_MODULE}.py"] = gadgetron_files.GUARD_SOURCE.encode()
    changed = [path for path in files if not (path.is_file() and path.read_bytes() == files[path])]
    with staged(changed, [chain], force) as temporaries:
        for path, temporary in zip(changed, temporaries, strict=True):
            temporary.write_bytes(files[path])
    for path in files:
        print("wrote" if path in changed else "up to date:", path)
    print("Try it:")
    if connect:
        print(f"  mocostream external --host {shlex.quote(host)} --port {port} &")
    print(f"  gadgetron_ismrmrd_client -f raw.h5 -c {shlex.quote(target.name)} -o images.h5")


def checked_python(modules: Path, entry: str) -> str:
    """The interpreter that Gadgetron finds on the PATH, once it has imported all that a scan needs."""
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
