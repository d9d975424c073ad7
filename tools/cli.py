"""The `mocostream` command. Each subcommand is the function `command` of one module here."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from mocostream.tools.console import run_app

COMMANDS = {
    "demo": "demo",
    "replay": "replay",
    "inspect": "inspect_raw",
    "anonymise": "anonymise",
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


def show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("mocostream", version("mocostream"))
        raise typer.Exit


def options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Motion-corrected MRI reconstruction from raw data."""


def main() -> None:
    app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None)
    app.callback()(options)
    asked = sys.argv[1:2]
    for name in [] if asked == ["--version"] else [name for name in COMMANDS if [name] == asked] or COMMANDS:
        command = import_module(f"mocostream.tools.{COMMANDS[name]}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    run_app(app)


if __name__ == "__main__":
    main()
