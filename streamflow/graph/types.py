"""Just enough reading of annotations to refuse a connection that can never work."""

import builtins
import inspect
from collections.abc import Callable, Iterable
from functools import reduce
from operator import or_
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin


class _Namespace(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        return getattr(builtins, name, Any)  # A local class, or one imported only for type checkers.


def resolve(annotation: Any, function: Callable[..., Any]) -> Any:
    """An annotation of `function` as an object; `Any` for what is missing or cannot be known."""
    if annotation is inspect.Parameter.empty:
        return Any
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, {}, _Namespace(getattr(inspect.unwrap(function), "__globals__", {})))
    except (AttributeError, SyntaxError, TypeError):
        return Any


def members(hint: Any) -> list[Any]:
    """The alternatives of a union, or the one type of anything else."""
    origin = get_origin(hint)
    if origin is Annotated:
        return members(get_args(hint)[0])
    if origin in (Union, UnionType):
        return [kind for argument in get_args(hint) for kind in members(argument)]
    return [type(None) if hint is None else hint]


def union(kinds: Iterable[Any]) -> Any:
    kinds = list(kinds)
    return reduce(or_, kinds) if kinds and not any(isinstance(kind, str) for kind in kinds) else Any


def is_unknown(hint: Any) -> bool:
    return hint is Any or hint is object or isinstance(hint, TypeVar)


def fits(have: Any, want: Any) -> bool:
    """False only if no value of type `have` can be a `want`."""
    return any(_overlap(one, other) for one in members(have) for other in members(want))


def _overlap(have: Any, want: Any) -> bool:
    have, want = get_origin(have) or have, get_origin(want) or want
    if is_unknown(have) or is_unknown(want):
        return True
    try:
        return issubclass(have, want) or issubclass(want, have) or (want is float and issubclass(have, int))
    except TypeError:  # Not a class, or a protocol that cannot be checked.
        return True


def describe(hint: Any) -> str:
    """A type's short name, for messages and the stage reference."""
    names = (getattr(get_origin(kind) or kind, "__name__", str(kind)) for kind in members(hint))
    return " | ".join(dict.fromkeys("None" if name == "NoneType" else name for name in names))
