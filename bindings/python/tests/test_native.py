import ctypes
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import graft

ADD = "int add(int a, int b) { return a + b; }"
NOTES_ITS_END = """
    extern int ended;
    __attribute__((destructor)) static void end(void) { ended++; }
    int seven(void) { return 7; }
    int variable = 5;"""


def test_paths_and_bytes(cc):
    path = cc(ADD, "größe and space.c")
    for item in (path, str(path), path.read_bytes(), bytearray(path.read_bytes())):
        assert graft.load(item).function("add", "int(int, int)")(2, 3) == 5


def test_signatures(cc):
    module = graft.load(cc("""
        struct pair { int a; double b; };
        double sum(struct pair p, int (*f)(int)) { return f(p.a) + p.b; }""" + ADD))
    types = module.session.ffi
    types.cdef("struct pair { int a; double b; };")
    total = module.function("sum", "double(struct pair, int (*)(int))")
    assert total({"a": 2, "b": 0.5}, types.callback("int(int)", lambda n: n * 10)) == 20.5
    assert module.function("add", ctypes.CFUNCTYPE(*[ctypes.c_int] * 3))(1, 2) == 3
    assert set(module.exports) == {"sum", "add"}
    assert "add" in module and module.lookup("absent") is None
    with pytest.raises(graft.UndefinedSymbolError, match="absent"):
        module.function("absent", "int(void)")


def test_symbols_from_a_dict_stay_alive(cc):
    module = graft.load(
        cc("extern int base; int twice(int), add(int, int);"
           "int f(void) { return add(twice(base), 1); }"),
        symbols={"base": ctypes.c_int(20),
                 "twice": ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda n: 2 * n),
                 "add": graft.load(cc(ADD)).function("add", "int(int, int)")})
    gc.collect()
    assert module.function("f", "int(void)")() == 41


@pytest.mark.parametrize("take", [lambda module: module.function("seven", "int(void)"),
                                  lambda module: module.variable("variable", "int")])
def test_a_function_or_variable_keeps_its_module_alive(cc, take):
    ended = ctypes.c_int()
    held = take(graft.load(cc(NOTES_ITS_END), symbols={"ended": ended}))
    gc.collect()
    assert ended.value == 0
    assert (held() if isinstance(held, graft.Function) else held[0] + 2) == 7
    del held
    gc.collect()
    assert ended.value == 1


def test_use_after_unloading_raises(cc):
    with graft.Session() as session:
        first, second = session.load(cc(ADD)), session.load(cc(ADD))
        functions = [module.function("add", "int(int, int)") for module in (first, second)]
        link = session.link()
        first.unload()
        assert session.stats.modules == 1
    for function in functions:
        with pytest.raises(graft.UsageError, match="unloaded"):
            function(1, 2)
    with pytest.raises(graft.UsageError):
        link.finish()


def test_published_modules_stay_and_are_protected(cc):
    session = graft.Session()
    session.load(cc("int one(void) { return 1; }"), publish=True)
    adder = session.load(cc(ADD), publish=True)
    gc.collect()
    user = session.load(cc("int add(int, int), one(void); int f(void) { return add(one(), 2); }"),
                        name="user")
    assert user.function("f", "int(void)")() == 3
    assert session.symbolize(session.lookup("add") + 1).symbol == "add"
    with pytest.raises(graft.InUseError, match="user"):
        adder.unload()


def test_each_error_has_its_exception_and_the_session_goes_on(cc):
    session = graft.Session()
    add = cc(ADD)
    with pytest.raises(graft.UndefinedSymbolError, match="'absent'"):
        session.load(cc("int absent(void); int f(void) { return absent(); }"))
    with pytest.raises(graft.DuplicateSymbolError, match="'add'"):
        session.load(add, add)
    with pytest.raises(graft.MalformedError, match="cut.o"):
        session.link().add(add.read_bytes()[:100], name="cut.o").finish()
    with pytest.raises(graft.SystemCallError, match="nowhere.o"):
        session.load("nowhere.o")
    with pytest.raises(MemoryError):
        graft.Session(memory_limit=1).load(add)
    assert session.load(add).function("add", "int(int, int)")(1, 1) == 2


def test_every_kind_of_error_is_known():
    from graft._native import ffi
    assert set(graft.errors.BY_KIND) == set(ffi.typeof("graft_error_kind").elements) - {0}


def test_a_resolver_answers_or_raises(cc):
    def resolve(name):
        if name == "forbidden":
            raise PermissionError("not this one")
        return ctypes.c_int(9) if name == "nine" else None
    session = graft.Session(resolver=resolve)
    module = session.load(cc("extern int nine; int atoi(const char *);"
                             "int f(char *text) { return nine + atoi(text); }"))
    assert module.function("f", "int(char *)")(b"30") == 39
    with pytest.raises(graft.UndefinedSymbolError, match="not this one") as raised:
        session.load(cc("extern int forbidden; int f(void) { return forbidden; }"))
    assert isinstance(raised.value.__cause__, PermissionError)


def test_archives_and_libraries(cc, tmp_path):
    archive = tmp_path / "lib.a"
    member = cc("double cbrt(double); double f(double x) { return cbrt(x); }")
    subprocess.run(["ar", "rcs", archive, member, cc(ADD)], check=True)
    link = graft.Session(process_symbols=False).link()
    module = link.add(archive).add_library("libm.so.6").add_root("f").finish()
    assert module.function("f", "double(double)")(8) == 2
    assert "add" not in module


def test_threads_share_a_session(cc):
    session, code = graft.Session(), cc(ADD).read_bytes()
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda n: session.load(code).function("add", "int(int, int)")(n, 1),
                        range(200))
        assert list(sums) == list(range(1, 201))
    gc.collect()
    assert session.stats.modules == 0


def test_destructors_run_at_exit(cc):
    path = cc('int puts(const char *); __attribute__((destructor)) void end(void) { puts("end"); }')
    script = f"import graft; module = graft.load({str(path)!r})"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"end\n"
