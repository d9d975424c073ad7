"""A checked list of gadgets."""

from dataclasses import dataclass
from typing import Any

from mocostream.gadgets.base import Gadget


@dataclass(frozen=True)
class Chain:
    """`load_chain` or `parse_chain` makes a chain. It holds no state, so it can run any number of scans."""

    name: str
    summary: str
    gadget_names: tuple[str, ...]
    gadgets: tuple[Gadget, ...]

    def settings(self) -> list[dict[str, dict[str, Any]]]:
        """Give every parameter of every gadget, in the form of a chain file's `gadgets` section."""
        pairs = zip(self.gadget_names, self.gadgets, strict=True)
        return [{name: gadget.model_dump(mode="json")} for name, gadget in pairs]

    def gives(self, product: str) -> bool:
        """Tell whether some gadget gives a product such as "poses" or "fields"."""
        return any(product in gadget.gives for gadget in self.gadgets)
