"""`mocostream benchmark`: each topic is the function `command` of one module in `benchmarks`."""

from importlib import import_module

import typer

TOPICS = (
    "rigid",
    "verdict",
    "amplitudes",
    "nods",
    "live",
    "nonrigid",
    "breathing",
    "registration",
    "attention",
    "batch",
    "sweep",
    "gpu",
)

command = typer.Typer(help="Measure speed and image quality.", no_args_is_help=True, rich_markup_mode=None)
for topic in TOPICS:
    command.command(topic)(import_module(f"mocostream.tools.benchmarks.{topic}").command)
