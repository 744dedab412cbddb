"""Describes graft._native to cffi. The declarations are read from the public headers, so the two
cannot drift apart."""
import re
from pathlib import Path

from cffi import FFI

HEADERS = Path("library/include/graft")

CALLBACKS = """
extern "Python" void *resolve_symbol(void *, graft_link *, const char *);
extern "Python" uint64_t call_helper(graft_bpf_call *, const uint64_t *, void *);
extern "Python" void print_text(void *, const char *);
"""


def declarations(name: str, seen: set[str]) -> str:
    """The header without its preprocessor lines, after the headers that it includes."""
    if name in seen:
        return ""
    seen.add(name)
    text = (HEADERS / name).read_text()
    included = [declarations(other, seen) for other in re.findall(r"#include <graft/(.*)>", text)]
    text = re.sub(r"#ifdef __cplusplus\n.*\n#endif|^#(.*\\\n)*.*|GRAFT_API ", "", text, flags=re.M)
    return "".join(included) + text


names = sorted(header.name for header in HEADERS.glob("*.h"))
already_read: set[str] = set()
builder = FFI()
builder.cdef("".join(declarations(name, already_read) for name in names) + CALLBACKS)
builder.set_source(
    "graft._native",
    "".join(f"#include <graft/{name}>\n" for name in names),
    include_dirs=[str(HEADERS.parent)],
    libraries=["dl", "pthread"],
    # The process may hold another libgraft, whose functions must not replace these.
    extra_link_args=["-Wl,-Bsymbolic-functions", "-Wl,-z,nodelete"],
)
