"""Random XDP programs with switches and tables of labels, spread over several objects.

The kernel's verifier must accept them, so indices are masked and loops are short. It checks each
global function once, which keeps its work in proportion to the program."""
import random


class Program:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.callable: list[str] = []

    def step(self) -> str:
        """A statement that changes x in a way that no other is likely to."""
        k = self.random.randrange(3, 1 << 20)
        choices = [f"x += {k};", f"x = x * {k | 1} + 1;", f"x ^= x >> {k % 29 + 1};",
                   f"x = {k} - x;", f"x = (x << {k % 7 + 1}) + weights[x & 3];",
                   f"x ^= 0x{k:x}00000{k:x}ULL;", f"if (x & {1 << k % 9}) x += salt;"]
        if self.callable:
            choices.append(f"x += {self.random.choice(self.callable)}(x + {k});")
        return self.random.choice(choices)

    def switch(self) -> str:
        count, first = self.random.choice([5, 8, 13, 30]), self.random.choice([0, 0, 3, 20])
        cases = [f"case {first + i}: {self.step()}" + " break;" * (self.random.random() < 0.8)
                 for i in range(count) if self.random.random() < 0.9]
        self.random.shuffle(cases)
        mask = (1 << (first + count).bit_length()) - 1
        return "\n".join([f"switch (x >> 3 & {mask}) {{", *cases, f"default: {self.step()} }}"])

    def switches(self) -> str:
        return "\n".join(self.switch() for _ in range(self.random.randint(2, 3)))

    def loop(self) -> str:
        return f"#pragma nounroll\nfor (int i = 0; i < 2; i++) {self.switch()}"

    def labels(self, declaration: str, entry: str, jump: str, again: str = "goto done;") -> str:
        size = self.random.choice([2, 4, 8, 16])
        count = self.random.randint(2, size)
        order = [i % count for i in range(size)]
        self.random.shuffle(order)
        index = f"x >> 2 & {size - 1}"
        bodies = [f"l{i}: {self.step()} {again.format(index)}" for i in range(count)]
        entries = ", ".join(entry.format(i) for i in order)
        return "\n".join([f"{declaration} = {{{entries}}};", jump.format(index), *bodies, "done:;"])

    def body(self) -> str:
        jump = "goto *table[{}];"
        kind = self.random.randrange(11)
        if kind < 5:
            return [self.switch, self.switch, self.switch, self.switches, self.loop][kind]()
        if kind < 9:
            declarations = ["static const void *const", "static const void *const", "void *",
                            "static void *volatile"]
            return self.labels(f"{declarations[kind - 5]} table[]", "&&l{}", jump)
        if kind == 9:
            return self.labels("static const int table[]", "&&l{} - &&l0",
                               "goto *(&&l0 + table[{}]);")
        return "int left = 2;\n" + self.labels("static const void *const table[]", "&&l{}", jump,
                                               "if (!--left) goto done; " + jump)

    def function(self, prefix: str, name: str) -> str:
        return f"{prefix}__noinline u64 {name}(u64 x) {{\n{self.body()}\nreturn x;\n}}\n"

    def part(self, number: int, names: list[str]) -> str:
        self.callable = []
        weights = ", ".join(str(self.random.randrange(1000)) for _ in range(4))
        text = f"static const volatile u64 weights[] = {{{weights}}};\n"
        text += f"static volatile u64 salt = {self.random.randrange(1000)};\n"
        text += self.function("static ", "local")
        text += self.function("__weak ", "shared")
        # Only the first two objects' functions are called from others, which bounds the depth.
        self.callable = ["shared"] + [name for name in names if int(name[1]) < min(number, 2)]
        for index in range(self.random.randint(1, 3)):
            names.append(f"f{number}_{index}")
            text += self.function("", names[-1])
        names.append(f"f{number}_local")
        return text + f"__noinline u64 {names[-1]}(u64 x) {{ return local(x) + salt; }}\n"


def generate(seed: int) -> list[str]:
    """The source of each object."""
    program = Program(seed)
    names: list[str] = []
    parts = [program.part(number, names) for number in range(program.random.randint(2, 4))]
    calls = " ".join(f"x = mix(x, {name}(x));" for name in ["shared", *names])
    parts[-1] += f"__noinline u64 step(u64 x) {{ {calls} return x; }}\nTEST(step)\n"
    program.random.shuffle(parts)
    declarations = "".join(f"u64 {name}(u64);\n" for name in names)
    return [f'#include "common.h"\n{declarations}{part}' for part in parts]
