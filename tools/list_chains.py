"""`mocostream chains`: what ships, and what a chain does."""

from typing import Annotated

import typer

from mocostream.tools.console import SetOption


def command(
    name: Annotated[str | None, typer.Argument(help="A shipped chain, or a file to check.")] = None,
    settings: SetOption = None,
) -> None:
    """List the shipped chains, or print one as YAML with every setting."""
    import yaml

    from mocostream.chains.loading import load_chain, shipped_chains
    from mocostream.tools.list_gadgets import summary

    if name is None:
        typer.echo("\n".join(f"{each:16}{load_chain(each).summary}" for each in shipped_chains()))
        return
    chain = load_chain(name, settings or [])
    typer.echo(yaml.safe_dump({"description": chain.summary}, allow_unicode=True, width=100) + "gadgets:")
    for gadget, entry in zip(chain.gadget_names, chain.settings(), strict=True):
        typer.echo(f"# {summary(gadget)}")
        typer.echo(yaml.safe_dump([entry if entry[gadget] else gadget], sort_keys=False), nl=False)
