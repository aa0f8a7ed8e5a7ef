"""A network that is given as an object, in the place of its name."""

from typing import Any, Self

PREFIX = "in memory: "


class InMemory(str):
    """What settings hold and runs store is this name. Until it is stored, the network comes along with it."""

    module: Any

    @classmethod
    def of(cls, module: Any) -> Self:
        name = cls(PREFIX + type(module).__name__)
        name.module = module
        return name

    def __deepcopy__(self, memo: Any) -> Self:
        return self
