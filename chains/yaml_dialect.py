"""Chains in YAML. Values stay text, as in XML, until a gadget's declaration gives them a type."""

import yaml

from mocostream.chains.description import Description, Entry, Setting, unknown
from mocostream.core.errors import Refusal

SECTIONS = ("description", "gadgets", "chain", "set")
DEEPEST_NESTING = 16


def parse_yaml(text: bytes, source: str) -> Description:
    def place(node: yaml.Node) -> str:
        return f"{source}, line {node.start_mark.line + 1}"

    def scalar(node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise Refusal(f"{place(node)}: expected a single value")
        return node.value

    def pairs(node: yaml.Node) -> list[tuple[yaml.Node, yaml.Node]]:
        if isinstance(node, yaml.ScalarNode) and not node.value:
            return []
        if not isinstance(node, yaml.MappingNode):
            raise Refusal(f"{place(node)}: expected 'name: value' pairs, with a space after each colon")
        seen = set()
        for key, _ in node.value:
            if scalar(key) in seen:
                raise Refusal(f"{place(key)}: {key.value!r} is given twice")
            seen.add(key.value)
        return node.value

    def setting(key: yaml.Node, node: yaml.Node) -> Setting:
        value = [scalar(item) for item in node.value] if isinstance(node, yaml.SequenceNode) else scalar(node)
        return Setting(scalar(key), value, place(key))

    def entry(node: yaml.Node) -> Entry:
        if isinstance(node, yaml.ScalarNode):
            return Entry(node.value, [], place(node))
        if len(pairs(node)) != 1:
            raise Refusal(f"{place(node)}: an entry names one gadget; indent its parameters further")
        [(name, parameters)] = node.value
        return Entry(scalar(name), [setting(*pair) for pair in pairs(parameters)], place(node))

    description = Description()
    for key, node in pairs(_compose(text, source)):
        match key.value:
            case "description":
                description.summary = " ".join(scalar(node).split())
            case "chain":
                description.base = scalar(node)
            case "set":
                description.overrides = [setting(*pair) for pair in pairs(node)]
            case "gadgets" if isinstance(node, yaml.SequenceNode):
                description.entries = [entry(item) for item in node.value]
            case "gadgets":
                raise Refusal(f"{place(node)}: expected a list, each gadget after '- '")
            case other:
                raise Refusal(f"{place(key)}: {unknown('section', other, SECTIONS)}")
    return description


def _compose(text: bytes, source: str) -> yaml.Node:
    """Give the document as nodes.

    Deep nesting and aliases are refused: both multiply the work of a small file.
    """
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > DEEPEST_NESTING or isinstance(event, yaml.AliasEvent):
                raise Refusal(f"{source}: a chain has no aliases, and nests at most {DEEPEST_NESTING} deep")
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Refusal(f"{source}{line}: not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise Refusal(f"{source}: not YAML in UTF-8: {str(error).splitlines()[0]}") from error
    if root is None:
        raise Refusal(f"{source}: the chain is empty")
    return root
