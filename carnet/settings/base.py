"""What every group of settings does: it is read from plain data, and checks itself."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from carnet.errors import require
from carnet.settings.component import Component, require_known_keys
from carnet.settings.values import check_value

Plain = dict[str, Any]  # only dictionaries, lists, strings, numbers and None


@dataclass(frozen=True)
class Settings:
    """Each field is a key. Its annotation says which values it takes."""

    group: ClassVar[str] = ""  # where it stands in the config, for messages
    rest: ClassVar[str] = ""  # the field that takes the keys that no field is named after

    def __post_init__(self) -> None:
        for each in fields(self):
            check_value(self._key(each.name), getattr(self, each.name), each.type)
        self.check()

    def check(self) -> None:
        """Refuse values that are each allowed, but cannot work together."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        check_value(cls.group, values, dict)
        types = {each.name: each.type for each in fields(cls) if each.name != cls.rest}
        others = {key: value for key, value in values.items() if key not in types}
        if not cls.rest:
            require_known_keys(cls.group, others, types)
        for name in types:
            require(name in values, f"The setting {cls._key(name)} is missing.")
        parsed = {name: _parse(values[name], kind, cls._key(name)) for name, kind in types.items()}
        if cls.rest:
            [kind] = [each.type for each in fields(cls) if each.name == cls.rest]
            parsed[cls.rest] = _parse(others, kind, cls.group)
        return cls(**parsed)

    def plain(self) -> Plain:
        """What `parse` reads."""
        values = {each.name: _plain(getattr(self, each.name)) for each in fields(self)}
        return values.pop(self.rest, {}) | values

    @classmethod
    def _key(cls, name: str) -> str:
        return f"{cls.group}.{name}" if cls.group else name


def _parse(value: Any, kind: Any, key: str) -> Any:
    if kind is Component:
        return Component.parse(value, key)
    if kind == dict[str, Component]:  # such as the loggers. A null entry is switched off.
        check_value(key, value, dict | None)
        entries = (value or {}).items()
        return {name: Component.parse(own, f"{key}.{name}") for name, own in entries if own}
    return kind.parse(value) if isinstance(kind, type) and issubclass(kind, Settings) else value


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(own) for key, own in value.items()}
    return value.plain() if isinstance(value, Settings | Component) else value


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested dictionaries as dotted keys, which is how the command line spells them."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
