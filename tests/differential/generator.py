"""Makes programs of several C and C++ objects that lean on the linker.

A program is a series of entities. Each is defined in one object or more, is declared to all of
them, and offers an expression whose value depends on its being linked correctly. Later entities
use earlier ones, and every object prints a sample of the expressions, from two threads.
"""
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

from .program import Program

PRELUDE = """\
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
typedef unsigned long word;
static inline uintptr_t opaque(const void *address) {
  const void *volatile copy = address;
  return (uintptr_t)copy;
}
"""
VISIBILITIES = ["", "", '__attribute__((visibility("hidden")))']


@dataclass
class Unit:
    is_cxx: bool
    lines: list[str] = field(default_factory=list)


class Generator:
    def __init__(self, rng: Random, macho: bool) -> None:
        self.rng = rng
        self.macho = macho
        self.traits = ["ifunc"] if not macho and rng.random() < 0.4 else []
        has_cxx = rng.random() < 0.5
        self.units = [Unit(has_cxx and rng.random() < 0.7) for _ in range(rng.randint(2, 4))]
        self.declarations: list[str] = []
        self.cxx_declarations: list[str] = []
        self.expressions = ["1"]

    def number(self) -> int:
        return self.rng.randrange(1, 1 << self.rng.choice([4, 16, 40]))

    def earlier(self) -> str:
        return self.rng.choice(self.expressions)

    def declare(self, text: str) -> None:
        self.declarations.append(f"extern {text} {self.rng.choice(VISIBILITIES)};")

    def define(self, text: str) -> None:
        self.rng.choice(self.units).lines.append(text)

    def define_function(self, name: str, body: str, unit: Unit | None = None) -> str:
        self.declare(f"word {name}(void)")
        (unit or self.rng.choice(self.units)).lines.append(f"word {name}(void) {{ {body} }}")
        return f"{name}()"

    def array(self, name: str) -> str:
        """Data, zero fill or constants, and a pointer into them or just outside."""
        count = self.rng.choice([1, 3, 40, 70000])
        index = self.rng.randrange(min(count, 40))
        alignment = self.rng.choice([8, 8, 64, 4096, 16384])
        kind = self.rng.choice(["data", "zero", "const"] if count < 100 else ["zero"])
        declarator = f"{'const ' * (kind == 'const')}word {name}[{count}]"
        values = ", ".join(str(self.number()) for _ in range(index + 1))
        self.declare(declarator)
        self.define(f"{declarator} __attribute__((aligned({alignment})))"
                    + (";" if kind == "zero" else f" = {{{values}}};"))
        offset = self.rng.choice([0, index, count])
        self.declare(f"const word *const {name}_at")
        self.define(f"const word *const {name}_at = {name} + {offset};")
        return (f"{name}[{index}]{'++' * (kind != 'const')} + opaque({name}) % {alignment}"
                f" + (opaque({name}_at) - opaque({name}))")

    def narrow_store(self, name: str) -> str:
        """An immediate after the displacement changes the addend."""
        kind = self.rng.choice(["char", "short", "int"])
        self.declare(f"volatile {kind} {name}[3]")
        self.define(f"volatile {kind} {name}[3] = {{1, 2, 3}};")
        return f"({name}[{self.rng.randrange(3)}] = 77, {name}[0] + 3 * {name}[1] + 9 * {name}[2])"

    def common(self, name: str) -> str:
        self.declare(f"word {name}")
        for unit in self.units:
            if not unit.is_cxx:
                unit.lines.append(f"word {name} __attribute__((common));")
        cxx_units = [unit for unit in self.units if unit.is_cxx]
        if cxx_units:
            cxx_units[0].lines.append(f"word {name} = {self.number()};")
        return f"{name}++"

    def weak(self, name: str) -> str:
        self.declarations.append(f"word {name}(void);")
        homes = self.rng.sample(self.units, self.rng.randint(1, len(self.units)))
        strong = self.rng.choice([None, homes[0]])
        for unit in homes:
            attribute = "" if unit is strong else "__attribute__((weak)) "
            unit.lines.append(f"{attribute}word {name}(void) {{ return {self.number()}; }}")
        return f"{name}()"

    def absent(self, name: str) -> str:
        self.declarations.append(f"word {name}(void) __attribute__((weak));")
        return f"({name} ? {name}() : {self.number()})"

    def thread_local(self, name: str) -> str:
        model = self.rng.choice([None, "global-dynamic", "initial-exec", "local-exec"])
        attribute = f' __attribute__((tls_model("{model}")))' if model else ""
        count, alignment = self.rng.choice([(1, 8), (1, 8), (5, 64), (900, 256)])
        value = self.rng.choice(["", f" = {{{self.number()}}}"])
        declarator = f"__thread word {name}[{count}]{attribute}"
        self.declare(declarator)
        self.define(f"{declarator} __attribute__((aligned({alignment}))){value};")
        return f"{name}[0]++ + {name}[{count - 1}] + opaque({name}) % {alignment}"

    def static_state(self, name: str) -> str:
        storage = self.rng.choice(["static", "static __thread"])
        return self.define_function(
            name, f"{storage} word a = {self.number()}, b; b += a++; return b + {self.earlier()};")

    def switch(self, name: str) -> str:
        cases = " ".join(f"case {i}: return {self.earlier()};" for i in range(7))
        return self.define_function(
            name, f"static unsigned turn; switch (turn++ % 8) {{ {cases} }} return 0;")

    def literals(self, name: str) -> str:
        texts = ", ".join(f'"{"mergeable"[self.rng.randrange(9):]}"' for _ in range(4))
        return self.define_function(
            name, f"static const char *const texts[] = {{{texts}}}; static unsigned turn; turn++;"
                  f" return strlen(texts[turn % 4]) + (word)(turn * {self.number()}.25);")

    def function_address(self, name: str) -> str:
        self.define_function(f"{name}_own", f"return {self.earlier()};")
        target = self.rng.choice([f"{name}_own", "getenv", "strlen", "memcpy"])
        self.declare(f"void *{name}")
        self.define(f"void *{name} = (void *){target};")
        return f"(opaque({name}) == opaque((void *){target}))"

    def library_data(self, name: str) -> str:
        self.declarations.append("extern char **environ; extern int optind;")
        target = self.rng.choice(["stdout", "stderr", "environ", "optind"])
        self.declare(f"void *{name}")
        self.define(f"void *{name} = &{target};")
        return f"(opaque({name}) == opaque(&{target})) + fileno(stderr) + optind + !environ"

    def constructor(self, name: str) -> str:
        kind = "constructor" if self.macho else self.rng.choice(["constructor", "destructor"])
        priority = "" if self.macho else self.rng.choice(["", "(101)", "(200)", "(65000)"])
        self.define(f'static void {name}_exit(void) {{ puts("atexit {name}"); }}\n'
                    f"__attribute__(({kind}{priority})) static void {name}(void) {{\n"
                    f'  puts("{kind} {name}");\n'
                    f"  if ({int(kind == 'constructor')}) atexit({name}_exit);\n}}")
        return "0"

    def section(self, name: str) -> str:
        self.declarations.append(f"extern word __start_{name}[], __stop_{name}[];")
        for unit in self.units:
            unit.lines.append(f'__attribute__((used, section("{name}")))'
                              f" static word {name}_item = {self.number()};")
        return f"(__stop_{name} - __start_{name}) + __start_{name}[0] + 3 * __stop_{name}[-1]"

    def ifunc(self, name: str) -> str:
        unit = self.rng.choice(self.units)
        self.declarations.append(f"word {name}(void);")
        self.define_function(f"{name}_chosen", f"return {self.number()};", unit)
        self.declare(f"word (*{name}_resolve(void))(void)")
        # graft runs the resolvers of unused ifuncs too, which coverage would show.
        unit.lines.append("__attribute__((no_profile_instrument_function))\n"
                          f"word (*{name}_resolve(void))(void) {{ return {name}_chosen; }}\n"
                          f'word {name}(void) __attribute__((ifunc("{name}_resolve")));')
        return f"{name}()"

    def through_cxx(self, name: str, expression: str) -> str:
        """Evaluates the expression once in each C++ object."""
        return " + ".join(self.define_function(f"{name}_in{i}", f"return {expression};", unit)
                          for i, unit in enumerate(self.units) if unit.is_cxx)

    def inline_static(self, name: str) -> str:
        storage = self.rng.choice(["static", "static thread_local"])
        self.cxx_declarations.append(
            f"inline word {name}() {{ {storage} word n = {self.earlier()}; return n++; }}")
        return self.through_cxx(name, f"{name}()")

    def template_member(self, name: str) -> str:
        self.cxx_declarations.append(
            f"template <int N> struct {name} {{ static word n; }};\n"
            f"template <int N> word {name}<N>::n = N + {self.number()};")
        return self.through_cxx(name, f"{name}<1>::n++ + {name}<2>::n++")

    def exception(self, name: str) -> str:
        self.cxx_declarations.append(
            f"struct {name}_base {{ virtual word get() const {{ return 0; }} }};\n"
            f"struct {name} : {name}_base {{\n"
            f"  word get() const override {{ return {self.number()}; }}\n}};\n"
            f"void {name}_throw();")
        thrower = self.rng.choice([unit for unit in self.units if unit.is_cxx])
        thrower.lines.append(f"void {name}_throw() {{ throw {name}(); }}")
        return self.through_cxx(name, f"[] {{ try {{ {name}_throw(); }} catch ({name}_base &e)"
                                      " { return e.get(); } return word(); }()")

    def static_object(self, name: str) -> str:
        self.cxx_declarations.append(
            f'struct {name} {{ word n; ~{name}() {{ puts("~{name}"); }} }};\n'
            f"inline {name} {name}_object{{{self.number()}}};")
        return self.through_cxx(name, f"{name}_object.n++")

    def kinds(self) -> Sequence[Callable[[str], str]]:
        kinds = [self.array, self.array, self.narrow_store, self.common, self.weak, self.absent,
                 self.thread_local, self.static_state, self.switch, self.literals,
                 self.function_address, self.library_data, self.constructor]
        if any(unit.is_cxx for unit in self.units):
            kinds += [self.inline_static, self.template_member, self.exception]
            # Clang orders an inline variable's initialiser differently for Mach-O.
            kinds += [] if self.macho else [self.static_object]
        kinds += [] if self.macho else [self.section]
        return kinds + [self.ifunc] * ("ifunc" in self.traits)

    def add_main(self) -> None:
        visits = ""
        for i, unit in enumerate(self.units):
            sample = self.rng.choices(range(len(self.expressions)), k=20)
            body = "".join(f'\n  printf("{i} e{n} %lu\\n", {self.expressions[n]});' for n in sample)
            visits += self.define_function(f"visit{i}", f"{body}\n  return 0;", unit) + "; "
        self.units[0].lines.append(
            f"static void *visit(void *unused) {{ {visits}return unused; }}\n"
            "int main(void) {\n  pthread_t thread;\n  visit(0);\n"
            "  pthread_create(&thread, 0, visit, 0);\n  pthread_join(thread, 0);\n  visit(0);\n"
            f"  return {self.earlier()} % 100;\n}}")

    def generate(self) -> Program:
        self.expressions[0] = "(word)1"
        for i in range(1, self.rng.randint(15, 45)):
            self.expressions.append(f"(word)({self.rng.choice(self.kinds())(f'e{i}')})")
        self.add_main()
        header = [PRELUDE, "#ifdef __cplusplus", 'extern "C" {', "#endif", *self.declarations,
                  "#ifdef __cplusplus", "}", *self.cxx_declarations, "#endif", ""]
        files = {f"unit{i}.{'cpp' if unit.is_cxx else 'c'}":
                 "\n".join(['#include "all.h"', *unit.lines, ""])
                 for i, unit in enumerate(self.units)}
        return Program("generated", files | {"all.h": "\n".join(header)}, traits=self.traits)
