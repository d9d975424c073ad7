"""A checked list of gadgets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from mocostream.gadgets.base import Gadget


@dataclass(frozen=True)
class Chain:
    """`load_chain` or `parse_chain` makes a chain. It holds no state, so it can run any number of scans."""

    name: str
    summary: str
    gadget_names: tuple[str, ...]
    gadgets: tuple[Gadget, ...]

    @property
    def steps(self) -> list[tuple[str, Gadget]]:
        """These are the gadgets, each after its name."""
        return list(zip(self.gadget_names, self.gadgets, strict=True))

    def without(self, *names: str) -> "Chain":
        """Give the chain without the gadgets of these names. Its order is not checked again."""
        kept = [step for step in self.steps if step[0] not in names]
        return replace(
            self, gadget_names=tuple(name for name, _ in kept), gadgets=tuple(gadget for _, gadget in kept)
        )

    def updated(self, changes: Callable[[Gadget], dict[str, Any]]) -> "Chain":
        """Give the chain with the parameters that `changes` gives for each gadget. They are not checked."""
        return replace(self, gadgets=tuple(each.model_copy(update=changes(each)) for each in self.gadgets))

    def with_setting(self, kind: type, **settings: object) -> "Chain":
        """Give the chain with these parameters changed in every gadget of one kind."""
        return self.updated(lambda gadget: settings if isinstance(gadget, kind) else {})

    def settings(self) -> list[dict[str, dict[str, Any]]]:
        """Give every parameter of every gadget, in the form of a chain file's `gadgets` section."""
        return [{name: gadget.model_dump(mode="json")} for name, gadget in self.steps]

    def gives(self, product: str) -> bool:
        """Tell whether some gadget gives a product such as "poses" or "fields"."""
        return any(product in gadget.gives for gadget in self.gadgets)
