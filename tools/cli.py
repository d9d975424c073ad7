"""The `mocostream` command. Each subcommand is the function `command` of one module here."""

import sys
from importlib import import_module

import typer

from mocostream.tools.console import run_app

COMMANDS = {
    "demo": "demo",
    "replay": "replay",
    "inspect": "inspect_raw",
    "serve": "serve",
    "external": "external",
    "deploy": "deploy",
    "batch": "batch",
    "register": "register",
    "simulate": "simulate",
    "train": "train",
    "benchmark": "benchmark",
    "gadgets": "list_gadgets",
    "chains": "list_chains",
}


def main() -> None:
    app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None)
    app.callback(help="Motion-corrected MRI reconstruction from raw ISMRMRD data.")(lambda: None)
    for name in [name for name in COMMANDS if [name] == sys.argv[1:2]] or COMMANDS:
        command = import_module(f"mocostream.tools.{COMMANDS[name]}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    run_app(app)


if __name__ == "__main__":
    main()
