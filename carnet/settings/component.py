"""A choice of class, with arguments that are checked against its constructor."""

import difflib
import inspect
import pkgutil
import re
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from carnet.errors import CarnetError, require, require_choice
from carnet.settings.values import check_value

# In these groups `name` chooses one of carnet's own. In the others it is one more argument.
NAMED_GROUPS = ("data", "encoder", "head", "attention", "decoder", "objective", "metrics")
# Stored settings may name these without the user's consent.
_STOCK_CLASS = re.compile(
    r"(torch\.optim|pytorch_lightning\.(loggers|callbacks)|torchvision\.transforms(\.v2)?)\.[A-Z]\w*"
)


@dataclass(frozen=True)
class Component:
    group: str  # where it stands in the config, for messages
    name: str | None = None
    target: str | None = None  # the import path of a class, which goes before `name`
    arguments: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, values: Mapping[str, Any], group: str) -> Self:
        check_value(group, values, dict)
        arguments = dict(values)
        name = arguments.pop("name", None) if group.partition(".")[0] in NAMED_GROUPS else None
        target = arguments.pop("_target_", None)
        check_value(f"{group}.name", name, str | None)
        check_value(f"{group}._target_", target, str | None)
        require(name or target, f"{group} names no class: give {group}._target_=module.Class.")
        return cls(group, name, target, arguments)

    def plain(self) -> dict[str, Any]:
        choice = {"name": self.name, "_target_": self.target}
        return {key: value for key, value in choice.items() if value} | dict(self.arguments)

    @property
    def label(self) -> str:
        return str(self.target or self.name)

    def get(self, key: str) -> Any:
        return self.arguments.get(key)

    def updated(self, **arguments: Any) -> Self:
        return replace(self, arguments={**self.arguments, **arguments})

    def without(self, *keys: str) -> Self:
        return replace(self, arguments={k: v for k, v in self.arguments.items() if k not in keys})

    def foreign_code(self) -> list[str]:
        """The class, if it is neither carnet's own nor a stock one of torch or Lightning."""
        return [self.target] if self.target and not _STOCK_CLASS.fullmatch(self.target) else []

    def resolve(self, built_in: Mapping[str, str] | None = None) -> Callable[..., Any]:
        """The class. `built_in` gives the import path for each name."""
        if self.target is None:
            require_choice(f"{self.group}.name", self.name, built_in or {})
            return pkgutil.resolve_name((built_in or {})[str(self.name)])
        try:
            found = pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError, ValueError) as error:
            raise CarnetError(
                f"Cannot import {self.group}._target_={self.target}: {error}. Is it on PYTHONPATH?"
            ) from error
        require(callable(found), f"{self.group}._target_={self.target} is not a class.")
        return found

    def bind(self, constructor: Callable[..., Any], **offered: Any) -> partial[Any]:
        """`constructor` with the arguments, checked, and those of the `offered` that it names."""
        signature = parameters_of(constructor).values()
        named = {
            each.name: each
            for each in signature
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        }
        if not any(each.kind is each.VAR_KEYWORD for each in signature):
            require_known_keys(self.group, self.arguments, [k for k in named if k not in offered])
        if self.target is None:  # a user's own class checks its own arguments
            for key in self.arguments.keys() & named.keys():
                check_value(f"{self.group}.{key}", self.arguments[key], named[key].annotation)
        given = {key: value for key, value in offered.items() if key in named}
        return partial(constructor, **{**self.arguments, **given})

    def build(self, *leading: Any, kind: type = object) -> Any:
        """An instance of `target`: an optimiser, a logger, a callback or a transform."""
        try:
            built = self.bind(self.resolve())(*leading)
        except (TypeError, ValueError, ImportError) as error:
            raise CarnetError(f"{self.group}: cannot make {self.target}: {error}") from error
        require(isinstance(built, kind), f"{self.group}: {self.target} is not a {kind.__name__}.")
        return built


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Its annotations may name types that are imported for a type checker alone."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def require_known_keys(group: str, keys: Iterable[str], known: Iterable[str]) -> None:
    prefix, known = f"{group}." if group else "", list(known)
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(str(key), known, 1)
            guess = f" Did you mean {prefix}{close[0]}?" if close else ""
            choices = ", ".join(prefix + each for each in known) or "none"
            raise CarnetError(f"{prefix}{key} is not a setting.{guess} The keys here: {choices}.")
