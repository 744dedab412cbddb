"""The C interface's conventions: errors, strings, flags, and structs that start with their size."""
import os
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from ._native import ffi, lib
from .errors import BY_KIND, Error, UsageError


def text(pointer: Any) -> str:
    return os.fsdecode(ffi.string(pointer)) if pointer else ""


def c_string(string: "str | os.PathLike[str] | None") -> Any:
    if string is None:
        return ffi.NULL
    encoded = os.fsencode(string)
    if b"\0" in encoded:
        raise UsageError(f"{string!r} holds a NUL character")
    return ffi.new("char[]", encoded)


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function whose last parameter is a graft_error **, and raises what it stores."""
    error = ffi.new("graft_error **")
    result = function(*arguments, error)
    if not error[0]:
        return result
    exception = BY_KIND.get(lib.graft_error_kind_of(error[0]), Error)
    message = text(lib.graft_error_message(error[0]))
    lib.graft_error_free(error[0])
    raise exception(message)


def sized(struct: str, **fields: Any) -> Any:
    """The caller keeps alive whatever the fields point at."""
    return ffi.new(f"{struct} *", {"size": ffi.sizeof(struct), **fields})


def flags(prefix: str, **chosen: bool) -> int:
    return sum(getattr(lib, prefix + name.upper()) for name, is_set in chosen.items() if is_set)


def numbered(getter: Callable[..., bool], owner: Any, struct: str) -> Iterator[Any]:
    """Yields what getter(owner, index, struct) describes, from index zero until it fails."""
    for index in count():
        item = sized(struct)
        if not getter(owner, index, item):
            return
        yield item


def to_int(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))
