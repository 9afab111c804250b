"""The kinds of value that a setting can have, as type annotations, and their check."""

import math
from dataclasses import dataclass
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from carnet.errors import require, require_choice, require_number


@dataclass(frozen=True)
class Between:
    """The limits of a number, both included: `Annotated[int, Between(1, 64)]`."""

    low: float
    high: float


Width = Annotated[int, Between(1, 16_384)]  # of a layer
Few = Annotated[int, Between(1, 64)]  # layers, heads or stages
Count = Annotated[int, Between(1, 10**6)]
Pixels = Annotated[int, Between(16, 2048)]
Seed = Annotated[int, Between(0, 2**32)]
Share = Annotated[float, Between(0, 1)]
BelowOne = Annotated[float, Between(0, 0.99999)]  # such as a dropout rate
Weight = Annotated[float, Between(0, 1000)]  # a learning rate, or the weight of a term
NotNegative = Annotated[float, Between(0, math.inf)]

_NOUNS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "a group of settings",
}


def check_value(key: str, value: object, annotation: Any) -> None:
    """Refuse a value that does not fit its annotation. Other annotations than these pass."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Union:
        if value is None and NoneType in arguments:
            return
        fitting = [each for each in arguments if type(value) is (get_origin(each) or each)]
        check_value(key, value, (fitting or arguments)[0])
    elif origin is Annotated and isinstance(limits := arguments[1], Between):
        require_number(key, value, arguments[0], limits.low, limits.high)
    elif origin is Literal:
        require_choice(key, value, arguments)
    elif (kind := origin or annotation) in _NOUNS:
        fits = type(value) is kind or (kind is float and type(value) is int)
        require(fits, f"{key}={value} must be {_NOUNS[kind]}.")
        if kind is list and isinstance(value, list) and arguments:
            for item in value:
                check_value(key, item, arguments[0])
