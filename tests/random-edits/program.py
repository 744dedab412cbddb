"""A generated program, and random edits to it."""
from __future__ import annotations

import random

from parts import (
    Callbacks,
    Constructed,
    Edit,
    Interpreter,
    Literal,
    Mode,
    Part,
    Pointers,
    Setting,
    Shape,
    Statics,
    Struct,
    Variable,
)

C_PRELUDE = """\
int printf(const char *, ...);
long atol(const char *);
void *calloc(unsigned long, unsigned long);
"""

CXX_PRELUDE = """\
typedef long (*plain_callback)();
struct parsed {
  long value;
  parsed(const char *text) : value(atol(text)) {}
};
"""

LIBRARY = """\
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
typedef std::function<long()> callback;
"""

# Type erasure as in std::function, at a fraction of the time to compile.
OWN_CALLBACK = """\
class callback {
  void *closure = nullptr;
  long (*invoke)(void *) = nullptr;
  template <class F> struct handler {
    static long invoke(void *closure) { return (*static_cast<F *>(closure))(); }
  };
public:
  callback() = default;
  template <class F> callback(F f) : closure(new F(f)), invoke(handler<F>::invoke) {}
  long operator()() const { return invoke(closure); }
};
"""

MIX = "static inline long mix(long total, long value) { return (total * 31 + value) % 1000003; }\n"


class Program:
    def __init__(self, rng: random.Random, setting: Setting) -> None:
        self.setting = setting
        self.made = 0
        self.parts: list[Part] = []  # in the order of their definitions
        self.calls: list[Part] = []
        for _ in range(rng.randint(3, 6)):
            self.add_part(rng)

    def add_part(self, rng: random.Random) -> None:
        kinds: list[type[Part]] = [Variable, Statics, Statics, Struct, Mode, Pointers]
        if self.setting.is_cxx:
            kinds += [Callbacks] * 5 + [Shape, Constructed]
        else:
            kinds += [Statics, Literal, Literal, Interpreter]
        self.made += 1
        part = rng.choice(kinds)(rng, self.setting, f"part{self.made}")
        self.parts.insert(rng.randint(0, len(self.parts)), part)
        self.calls.insert(rng.randint(0, len(self.calls)), part)

    def source(self) -> str:
        prelude = C_PRELUDE
        if self.setting.is_cxx:
            own = f'extern "C" {{\n{C_PRELUDE}}}\n{OWN_CALLBACK}'
            prelude = (LIBRARY if self.setting.uses_library else own) + CXX_PRELUDE
        calls = "".join(f'  printf("{part.name} %ld\\n", {part.name}());\n' for part in self.calls)
        linkage = 'extern "C" ' * self.setting.is_cxx
        parts = "".join(f"\n{part.source()}\n" for part in self.parts)
        return f"{prelude}{MIX}{parts}\n{linkage}void tick(void) {{\n{calls}}}\n"

    def run(self) -> list[str]:
        return [f"{part.name} {part.run()}" for part in self.calls]

    def edit(self, rng: random.Random) -> Edit:
        choice = rng.random()
        if choice < 0.1:
            self.add_part(rng)
            return Edit("add a part")
        if choice < 0.15 and len(self.parts) > 2:
            self.calls.remove(self.parts.pop(rng.randrange(len(self.parts))))
            return Edit("remove a part")
        if choice < 0.25:
            rng.shuffle(self.calls)
            return Edit("reorder calls")
        if choice < 0.3:
            rng.shuffle(self.parts)
            return Edit("reorder definitions")
        return rng.choice(self.parts).edit(rng)
