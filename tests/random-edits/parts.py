"""The parts that generated programs are made of.

Each part can write its source, say what one call of tick() makes it print, and edit itself. What a
part holds beside its source is the model: the state that the running program should have.
"""
from __future__ import annotations

import random
from dataclasses import dataclass


@dataclass
class Edit:
    name: str
    keeps_types: bool = True
    changes_initialiser: bool = False


@dataclass
class Setting:
    is_cxx: bool
    has_dwarf: bool
    uses_library: bool  # std::function and std::string, which are slow to compile


def number(rng: random.Random) -> int:
    return rng.randrange(2, 1_000_000)


class Part:
    def __init__(self, rng: random.Random, setting: Setting, name: str) -> None:
        self.setting = setting
        self.name = name

    def source(self) -> str:
        """Defines `long NAME(void)`, which tick() calls."""
        raise NotImplementedError

    def run(self) -> int:
        raise NotImplementedError

    def edit(self, rng: random.Random) -> Edit:
        raise NotImplementedError


def mix(total: int, value: int) -> int:
    return (total * 31 + value) % 1_000_003


class Counter:
    def __init__(self, rng: random.Random) -> None:
        self.initial = self.value = rng.choice([0, 0, number(rng)])
        self.step = number(rng)

    def advance(self) -> int:
        self.value += self.step
        return self.value

    def edit(self, rng: random.Random) -> Edit:
        if rng.random() < 0.7:
            self.step = number(rng)
            return Edit("change a step")
        self.initial = number(rng)
        return Edit("change an initialiser", changes_initialiser=True)


class Variable(Part):
    """A global, a file's static, a thread-local, an inline variable or one in a namespace."""

    def __init__(self, rng: random.Random, setting: Setting, name: str) -> None:
        super().__init__(rng, setting, name)
        forms = ["{};", "static {};", "static __thread {};"]
        self.form = rng.choice(forms + ["inline {};", "namespace {{ {}; }}"] * setting.is_cxx)
        self.counter = Counter(rng)
        self.type = "long"

    def source(self) -> str:
        return (
            self.form.format(f"{self.type} {self.name}_value = {self.counter.initial}")
            + f"\nstatic long {self.name}(void) {{\n"
            f"  return (long)({self.name}_value += {self.counter.step});\n}}"
        )

    def run(self) -> int:
        return self.counter.advance()

    def edit(self, rng: random.Random) -> Edit:
        if self.setting.has_dwarf and rng.random() < 0.2:
            self.type = "double"
            return Edit("change a type", keeps_types=False)
        edit = self.counter.edit(rng)
        edit.changes_initialiser &= "__thread" not in self.form
        return edit


class Statics(Part):
    """A function with statics, whose names are also those of other functions' statics."""

    def __init__(self, rng: random.Random, setting: Setting, name: str) -> None:
        super().__init__(rng, setting, name)
        self.linkage = rng.choice(
            ["static", "", "static __attribute__((noinline))"] + ["inline"] * setting.is_cxx
        )
        self.blocks = [self.block(rng) for _ in range(rng.randint(1, 3))]

    @staticmethod
    def block(rng: random.Random) -> tuple[str, Counter]:
        return rng.choice(["count", "count", "n"]), Counter(rng)

    def source(self) -> str:
        blocks = "".join(
            f"  {{\n    static long {name} = {counter.initial};\n"
            f"    total = mix(total, {name} += {counter.step});\n  }}\n"
            for name, counter in self.blocks
        )
        return (
            f"{self.linkage} long {self.name}(void) {{\n  long total = 0;\n{blocks}  return"
            " total;\n}"
        )

    def run(self) -> int:
        total = 0
        for _, counter in self.blocks:
            total = mix(total, counter.advance())
        return total

    def edit(self, rng: random.Random) -> Edit:
        choice = rng.random()
        if choice < 0.25:
            self.blocks.insert(rng.randint(0, len(self.blocks)), self.block(rng))
            return Edit("add a static")
        if choice < 0.4 and len(self.blocks) > 1:
            self.blocks.pop(rng.randrange(len(self.blocks)))
            return Edit("remove a static")
        if choice < 0.6 and len(self.blocks) > 1:
            self.blocks.append(self.blocks.pop(0))
            return Edit("move a static")
        return rng.choice(self.blocks)[1].edit(rng)


class Struct(Part):
    """A static struct, which clang's optimiser splits into the fields that are used."""

    def __init__(self, rng: random.Random, setting: Setting, name: str) -> None:
        super().__init__(rng, setting, name)
        self.fields = [f"f{i}" for i in range(8)]
        self.unused = rng.sample(self.fields, len(self.fields))
        self.used: dict[str, Counter] = {}
        self.is_on_heap = rng.random() < 0.3
        self.use_another(rng)
        self.use_another(rng)

    def use_another(self, rng: random.Random) -> None:
        counter = self.used[self.unused.pop()] = Counter(rng)
        counter.value = 0

    def source(self) -> str:
        name = self.name
        state = f"{name}_state->" if self.is_on_heap else f"{name}_state."
        uses = "".join(
            f"  total = mix(total, {state}{field} += {counter.step});\n"
            for field, counter in self.used.items()
        )
        start = (
            f"  if (!{name}_state)\n    {name}_state = (struct {name}_type *)calloc(8, 8);\n"
            if self.is_on_heap
            else ""
        )
        return (
            f"struct {name}_type {{ long {', '.join(self.fields)}; }};\n"
            f"static struct {name}_type {'*' * self.is_on_heap}{name}_state;\n"
            f"static long {name}(void) {{\n  long total = 0;\n{start}{uses}  return total;\n}}"
        )

    def run(self) -> int:
        total = 0
        for counter in self.used.values():
            total = mix(total, counter.advance())
        return total

    def edit(self, rng: random.Random) -> Edit:
        choice = rng.random()
        if choice < 0.2 and self.setting.has_dwarf:
            self.fields.append(self.fields.pop(0))
            return Edit("reorder fields", keeps_types=False)
        if choice < 0.7 and self.unused:
            if rng.random() < 0.6:
                del self.used[rng.choice(list(self.used))]
            self.use_another(rng)
            return Edit("use another field")
        rng.choice(list(self.used.values())).step = number(rng)
        return Edit("change a step")


class Mode(Part):
    """An enum that is kept in a variable."""

    def __init__(self, rng: random.Random, setting: Setting, name: str) -> None:
        super().__init__(rng, setting, name)
        self.names = ["A", "B", "C"]
        self.results = {name: number(rng) for name in self.names}
        self.current = "A"

    def source(self) -> str:
        name = self.name
        cases = "".join(
            f"  case {name}_{mode}: {name}_mode = {name}_{after}; return {self.results[mode]};\n"
            for mode, after in ("AB", "BC", "CA")
        )
        return (
            f"static enum {name}_modes {{ {', '.join(f'{name}_{mode}' for mode in self.names)} }}"
            f" {name}_mode = {name}_A;\nstatic long {name}(void) {{\n  switch ({name}_mode)"
            f" {{\n{cases}  default: return -1;\n  }}\n}}"
        )

    def run(self) -> int:
        result = self.results[self.current]
        self.current = {"A": "B", "B": "C", "C": "A"}[self.current]
        return result

    def edit(self, rng: random.Random) -> Edit:
        choice = rng.random()
        if choice < 0.3 and self.setting.has_dwarf:
            self.names.insert(1, f"N{len(self.names)}")
            return Edit("renumber an enum", keeps_types=False)
        if choice < 0.6:
            self.names.append(f"N{len(self.names)}")
            return Edit("extend an enum")
        self.results[rng.choice("ABC")] = number(rng)
        return Edit("change a result")


class Literal(Part):
    """A compound literal, which is the storage behind a pointer."""

    def __init__(self, rng: random.Random, setting: Setting, name: str) -> None:
        super().__init__(rng, setting, name)
        self.qualifier = rng.choice(["", "const"])
        self.counter = Counter(rng)

    def source(self) -> str:
        return (
            f"long *{self.qualifier} {self.name}_cells = (long[]){{{self.counter.initial},"
            f" 0}};\nstatic long {self.name}(void) {{\n  return {self.name}_cells[0] +="
            f" {self.counter.step};\n}}"
        )

    def run(self) -> int:
        return self.counter.advance()

    def edit(self, rng: random.Random) -> Edit:
        return self.counter.edit(rng)


class Interpreter(Part):
    """Dispatch through a table of labels."""

    def __init__(self, rng: random.Random, setting: Setting, name: str) -> None:
        super().__init__(rng, setting, name)
        self.form = rng.choice(["void *", "void *const ", "int "])
        self.operations = [[number(rng)] for _ in range(3)]

    def source(self) -> str:
        count = len(self.operations)
        is_relative = self.form == "int "
        labels = ", ".join(
            f"(int)((char *)&&op{i} - (char *)&&op0)" if is_relative else f"&&op{i}"
            for i in range(count + 1)
        )
        jump = "goto *((char *)&&op0 + table[next++]);" if is_relative else "goto *table[next++];"
        code = "".join(
            f"op{i}:\n"
            + "".join(f"  total = mix(total, {operand});\n" for operand in operands)
            + f"  {jump}\n"
            for i, operands in enumerate(self.operations)
        )
        return (
            f"__attribute__((noinline)) long {self.name}(void) {{\n  static {self.form}table[] ="
            f" {{{labels}}};\n  volatile int next = 0;\n  long total = 0;\n "
            f" {jump}\n{code}op{count}:\n  return total;\n}}"
        ).replace("next++", "(next = next + 1) - 1")

    def run(self) -> int:
        total = 0
        for operands in self.operations:
            for operand in operands:
                total = mix(total, operand)
        return total

    def edit(self, rng: random.Random) -> Edit:
        rng.choice(self.operations).append(number(rng))
        return Edit("lengthen a label's code")


class Pointers(Part):
    """A function pointer that is kept in a variable, and a constant table of strings."""

    def __init__(self, rng: random.Random, setting: Setting, name: str) -> None:
        super().__init__(rng, setting, name)
        self.results = {"kept": number(rng)}
        self.words = [str(number(rng))]

    def source(self) -> str:
        name = self.name
        functions = "".join(
            f"static long {name}_{key}(void) {{ return {result}; }}\n"
            for key, result in self.results.items()
        )
        others = "".join(f" + 0 * {name}_{key}()" for key in self.results)
        words = ", ".join(f'"{word}"' for word in self.words)
        return (
            f"{functions}static long (*volatile {name}_saved)(void);\n"
            f"static const char *const {name}_words[] = {{{words}}};\n"
            f"static long {name}(void) {{\n  if (!{name}_saved)\n    {name}_saved = {name}_kept;\n"
            f"  return {name}_saved() + atol({name}_words[0]){others};\n}}"
        )

    def run(self) -> int:
        return self.results["kept"] + int(self.words[0])

    def edit(self, rng: random.Random) -> Edit:
        choice = rng.random()
        if choice < 0.3:
            self.results = {f"added{len(self.results)}": number(rng), **self.results}
            return Edit("add a function")
        if choice < 0.6:
            self.words.insert(0, str(number(rng)))
            return Edit("add a string")
        self.results["kept"] = number(rng)
        return Edit("change a result")


class Lambda:
    def __init__(self, rng: random.Random, may_capture: bool) -> None:
        self.key = number(rng)
        self.result = number(rng)
        self.captures = int(may_capture and rng.random() < 0.4)
        self.counter = Counter(rng) if rng.random() < 0.3 else None

    def source(self) -> str:
        captures = ["", "seed", "zero, seed"][self.captures]
        lines = [f"static long calls = {self.counter.initial};"] if self.counter else []
        lines.append(
            f"return {self.result}L{['', ' + seed', ' + zero + seed'][self.captures]}"
            f"{f' + (calls += {self.counter.step})' if self.counter else ''};"
        )
        return f"[{captures}] {{\n" + "".join(f"    {line}\n" for line in lines) + "  }"

    def run(self) -> int:
        return (
            self.result + 7 * bool(self.captures) + (self.counter.advance() if self.counter else 0)
        )


class Callbacks(Part):
    """Lambdas that are stored once and called ever after: in variables, by keys or in a list."""

    def __init__(self, rng: random.Random, setting: Setting, name: str) -> None:
        super().__init__(rng, setting, name)
        self.style = rng.choice(["variables", "keys", "list", "named"])
        self.holder = rng.choice(["callback", "callback", "plain_callback"])
        self.linkage = rng.choice(["static", "", "inline"])
        self.lambdas = [self.new_lambda(rng) for _ in range(rng.randint(1, 3))]
        self.first_keys = [each.key for each in self.lambdas]
        self.stored: list[Lambda] | None = None

    def new_lambda(self, rng: random.Random) -> Lambda:
        return Lambda(rng, self.holder == "callback")

    def statement(self, each: Lambda) -> str:
        if self.style == "variables":
            return f"  {self.name}_on_{each.key} = {each.source()};\n"
        if self.style == "named":
            return f"  auto on_{each.key} = {each.source()};\n  {self.name}_add(on_{each.key});\n"
        return f"  {self.name}_add({f'{each.key}, ' * (self.style == 'keys')}{each.source()});\n"

    def source(self) -> str:
        name = self.name
        keys = dict.fromkeys(self.first_keys + [each.key for each in self.lambdas])
        if self.style == "variables":
            storage = "".join(f"{self.holder} {name}_on_{key};\n" for key in keys)
            calls = [f"{name}_on_{key}()" for key in self.first_keys]
        else:
            storage = (
                f"{self.holder} {name}_list[4];\nint {name}_count;\n"
                f"void {name}_add({'int, ' * (self.style == 'keys')}{self.holder} each) {{\n"
                f"  {name}_list[{name}_count++] = each;\n}}\n"
            )
            calls = [f"{name}_list[{i}]()" for i in range(len(self.first_keys))]
        return (
            f"{storage}{self.linkage} void {name}_set_up(long seed, long zero) {{\n"
            f"{''.join(map(self.statement, self.lambdas))}}}\n"
            f"static long {name}(void) {{\n  static int calls;\n  long total = 0;\n"
            f'  if (!calls++)\n    {name}_set_up(atol("7"), atol("0"));\n'
            + "".join(f"  total = mix(total, {call});\n" for call in calls)
            + "  return total;\n}"
        )

    def run(self) -> int:
        if self.stored is None:
            self.stored = list(self.lambdas)
        total = 0
        for each in self.stored:
            total = mix(total, each.run())
        return total

    def edit(self, rng: random.Random) -> Edit:
        choice = rng.random()
        each = rng.choice(self.lambdas)
        if choice < 0.3:
            self.lambdas.insert(rng.randint(0, len(self.lambdas)), self.new_lambda(rng))
            if rng.random() < 0.7:
                return Edit("add a lambda")
            each.result = number(rng)
            return Edit("add a lambda and edit another")
        if choice < 0.4 and len(self.lambdas) > 1:
            self.lambdas.remove(each)
            return Edit("remove a lambda")
        if choice < 0.55 and len(self.lambdas) > 1:
            self.lambdas.append(self.lambdas.pop(0))
            return Edit("move a lambda")
        if choice < 0.7 and each.captures == 1:
            each.captures = 2
            return Edit("capture more", keeps_types=False)
        each.result = number(rng)
        return Edit("edit a lambda")


class Shape(Part):
    """An object on the heap with virtual functions, and a template with a static."""

    def __init__(self, rng: random.Random, setting: Setting, name: str) -> None:
        super().__init__(rng, setting, name)
        self.order = ["area", "sides"]
        self.base = {key: number(rng) for key in self.order}
        self.overrides = {"area": number(rng)}
        self.is_hidden = rng.random() < 0.5
        self.counter = Counter(rng)

    def source(self) -> str:
        name = self.name
        base = "".join(
            f"  virtual long {key}() {{ return {self.base[key]}; }}\n" for key in self.order
        )
        derived = "".join(
            f"  long {key}() override {{ return {result}; }}\n"
            for key, result in self.overrides.items()
        )
        classes = (
            f"struct {name}_base {{\n{base}}};\nstruct {name}_derived : {name}_base"
            f" {{\n{derived}}};\n"
        )
        return (
            (f"namespace {{\n{classes}}}\n" if self.is_hidden else classes)
            + f"template <class T> long {name}_tally() {{\n  static T count ="
            f" {self.counter.initial};\n  return count += {self.counter.step};\n}}\nstatic long"
            f" {name}(void) {{\n  static {name}_base *volatile object = new {name}_derived;\n "
            f" return mix(mix(object->area(), object->sides()), {name}_tally<long>());\n}}"
        )

    def run(self) -> int:
        results = self.base | self.overrides
        return mix(mix(results["area"], results["sides"]), self.counter.advance())

    def edit(self, rng: random.Random) -> Edit:
        choice = rng.random()
        if choice < 0.2:
            self.order.reverse()
            return Edit("reorder virtual functions", keeps_types=False)
        if choice < 0.6:
            self.overrides[rng.choice(self.order)] = number(rng)
            return Edit("override a virtual function")
        return self.counter.edit(rng)


class Constructed(Part):
    """A C++ global with a constructor, which must run once."""

    def __init__(self, rng: random.Random, setting: Setting, name: str) -> None:
        super().__init__(rng, setting, name)
        self.counter = Counter(rng)

    def source(self) -> str:
        name = self.name
        if self.setting.uses_library:
            declaration = f'static std::string {name}_text = "{self.counter.initial}";'
            step = (
                f"{name}_text = std::to_string(std::stol({name}_text) + {self.counter.step});\n "
                f" return std::stol({name}_text);"
            )
        else:
            declaration = f'static parsed {name}_text("{self.counter.initial}");'
            step = f"return {name}_text.value += {self.counter.step};"
        return f"{declaration}\nstatic long {name}(void) {{\n  {step}\n}}"

    def run(self) -> int:
        return self.counter.advance()

    def edit(self, rng: random.Random) -> Edit:
        self.counter.step = number(rng)
        return Edit("change a step")
