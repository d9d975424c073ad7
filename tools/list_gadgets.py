"""`mocostream gadgets`: the reference, generated from the gadgets' declarations."""

import ast
from contextlib import suppress
from inspect import cleandoc, getsource
from itertools import pairwise
from textwrap import dedent
from typing import Annotated, Any

import typer

from mocostream.core.errors import Refusal

BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
INTRODUCTION = """# Gadget reference

`mocostream gadgets --all` writes this page. [Chains](chains.md) says how to combine and set them.
"""


def command(
    name: Annotated[str | None, typer.Argument(help="The gadget to explain.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Explain every gadget, as Markdown.")] = False,
) -> None:
    """List the installed gadgets, or explain one."""
    from mocostream.chains.description import unknown
    from mocostream.chains.registry import installed_gadgets

    names = installed_gadgets()
    if everything:
        typer.echo("\n".join([INTRODUCTION, *map(explanation, names)]), nl=False)
    elif name is None:
        typer.echo("\n".join(f"{each:24}{summary(each)}" for each in names))
    elif name in names:
        typer.echo(explanation(name), nl=False)
    else:
        raise Refusal(unknown("gadget", name, names))


def summary(name: str) -> str:
    from mocostream.chains.registry import gadget_class

    return " ".join(cleandoc(gadget_class(name).__doc__ or "").partition("\n\n")[0].split())


def explanation(name: str) -> str:
    from mocostream.chains.registry import gadget_class
    from mocostream.chains.xml_dialect import as_text

    gadget = gadget_class(name)
    order = f"Needs {', '.join(gadget.needs)}." + f" Gives {', '.join(gadget.gives)}." * bool(gadget.gives)
    lines = [f"## {name}", "", cleandoc(gadget.__doc__ or ""), "", order]
    schema, docstrings = gadget.model_json_schema(), parameter_docstrings(gadget)
    if schema["properties"]:
        lines += ["", "| Parameter | Default | Values | Meaning |", "|---|---|---|---|"]
    for parameter, field in schema["properties"].items():
        default = f"`{as_text(field['default'])}`" if "default" in field else "required"
        meaning = " ".join(field.get("description", docstrings.get(parameter, "")).split())
        lines.append(f"| `{parameter}` | {default} | {_values(field, schema.get('$defs', {}))} | {meaning} |")
    return "\n".join(lines) + "\n"


def parameter_docstrings(gadget: type) -> dict[str, str]:
    """Give the string that follows each parameter in the source of a class or of its bases.

    pydantic would look for them whenever a gadget is imported, which took a tenth of a replay's start-up.
    """
    from mocostream.gadgets.base import Gadget

    found = {}
    for declared in reversed(gadget.__mro__[: gadget.__mro__.index(Gadget)]):
        with suppress(OSError, TypeError):  # a class without source
            (definition,) = ast.parse(dedent(getsource(declared))).body
            for pair in pairwise(getattr(definition, "body", [])):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = text
    return found


def _values(field: dict[str, Any], definitions: dict[str, Any]) -> str:
    if "$ref" in field:
        return _values(definitions[field["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in field:
        return " or ".join(_values(option, definitions) for option in field["anyOf"])
    if "enum" in field:
        return ", ".join(f"`{option}`" for option in field["enum"])
    bounds = [f"{sign} {field[bound]:g}" for bound, sign in BOUNDS.items() if bound in field]
    return " ".join([field.get("format", field.get("type", "")), ", ".join(bounds)]).strip()
