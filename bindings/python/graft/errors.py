"""An exception for each graft_error_kind. Its text is the library's message."""


class Error(Exception):
    """The base of graft's exceptions."""


class UsageError(Error):
    """An argument makes no sense, or an object was used after it was closed."""


class NoMemoryError(Error, MemoryError):
    """An allocation failed, or would pass the session's limit."""


class SystemCallError(Error):
    """A system call or the dynamic loader failed."""


class MalformedError(Error):
    """An input is damaged."""


class UnsupportedError(Error):
    """An input needs something that graft does not do."""


class UndefinedSymbolError(Error):
    """Symbols have no definition."""


class DuplicateSymbolError(Error):
    """A symbol has two definitions."""


class OutOfReachError(Error):
    """A value does not fit the field that must hold it."""


class StaticTlsError(Error):
    """The process has too little room for thread-locals at fixed offsets."""


class InUseError(Error):
    """Other modules depend on the module."""


class PassError(Error):
    """A pass failed the link."""


class TrapError(Error):
    """A BPF program broke a rule as it ran."""


class IncompatibleError(Error):
    """A reload cannot carry the running program's state over."""


BY_KIND: dict[int, type[Error]] = dict(enumerate([
    UsageError, NoMemoryError, SystemCallError, MalformedError, UnsupportedError,
    UndefinedSymbolError, DuplicateSymbolError, OutOfReachError, StaticTlsError, InUseError,
    PassError, TrapError, IncompatibleError,
], start=1))
