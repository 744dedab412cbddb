"""What lit tests can use. RUN lines are bash, and LLVM 22's tools are in PATH.

Run one test with `ctest --test-dir build -R NAME --output-on-failure`, or a folder of them with
`/usr/lib/llvm-22/bin/lit -v build/tests/lit/AREA`. A test usually starts with

    RUN: rm -rf %t && split-file %s %t && cd %t
"""
import glob
import importlib
import os
import shlex
import shutil
import subprocess
import sys

from lit.TestingConfig import SubstituteCaptures

config = globals()["config"]

config.name = "graft"
config.suffixes = [".test"]
config.excludes = ["Inputs", "tools"]
config.test_source_root = f"{config.source_root}/tests/lit"
config.test_exec_root = f"{config.build_root}/tests/lit"

tools = f"{config.test_source_root}/tools"
# lit's workers must be able to import the test format, so it cannot be defined here.
sys.path.append(tools)
sys.dont_write_bytecode = True
config.test_format = importlib.import_module("needing_tools").ShTest(execute_external=True)
graft = f"{config.build_root}/bin/graft"
shared = os.path.normpath(f"{config.source_root}/../shared")

for name in ("CI", "GRAFT_CACHE", "GRAFT_EMULATED", "CCC_OVERRIDE_OPTIONS",
             "HOME", "CARGO_HOME", "RUSTUP_HOME"):
    if name in os.environ:
        config.environment[name] = os.environ[name]
config.environment.update(
    PATH=os.pathsep.join([tools, config.llvm_tools, os.environ["PATH"]]),
    GRAFT=graft,
    GRAFT_SOURCE=config.source_root,
    GRAFT_BUILD=config.build_root,
    GRAFT_SANITIZER_FLAGS=" ".join(config.sanitizer_flags),
)

# Debian 13 has no clang 14, and its oldest takes that place.
old_clang = "14" if shutil.which("clang-14") else "17"

substitutions = {
    "%graft": [graft],
    # %same_as_native INPUT... [-- ARG...] prints what the program printed.
    "%same_as_native": [f"{tools}/same-as-native"],
    # These build a host against this build's library: %host_cc host.c -o host
    "%host_cc": [f"{tools}/build-host", "static", config.c_compiler],
    "%host_cxx": [f"{tools}/build-host", "static", config.c_compiler, "-lstdc++"],
    "%host_cc_shared": [f"{tools}/build-host", "shared", config.c_compiler],
    "%host_cxx_shared": [f"{tools}/build-host", "shared", config.c_compiler, "-lstdc++"],
    "%libgraft_so": [f"{config.build_root}/libgraft.so"],
    "%libgraft_a": [f"{config.build_root}/libgraft.a"],
    "%source_root": [config.source_root],
    "%build_root": [config.build_root],
    "%shared": [shared],
    "%python": ["/usr/bin/python3"],
    "%gcc": ["gcc"],
    "%gxx": ["g++"],
    "%clang14": [f"clang-{old_clang}"],
    "%clangxx14": [f"clang++-{old_clang}"],
    "%clang22": ["clang-22"],
    "%clangxx22": ["clang++-22"],
    "%gfortran": ["gfortran"],
    "%rustc": ["rustc"],
    "%cc_macho": [f"{tools}/cc-macho"],
}
for name, words in substitutions.items():
    config.substitutions.append((rf"{name}\b", shlex.join(words)))

# Tests spell their flags for x86-64. On AArch64 each becomes its counterpart.
if subprocess.getoutput(f"{config.c_compiler} -dumpmachine").startswith("aarch64"):
    config.available_features.add("aarch64")
    config.substitutions += [
        (r"(clang[^&;|]*)-mtls-dialect=gnu2", SubstituteCaptures(r"\1")),
        ("-mtls-dialect=gnu2", "-mtls-dialect=trad"),
        ("-fPIC( -c)? -mcmodel=large", SubstituteCaptures(r"-fno-pic\1 -mcmodel=large")),
        ("-fcf-protection(=full)?", "-mbranch-protection=standard"),
        ("x86_64-linux-gnu-python3", "aarch64-linux-gnu-python3"),
    ]

# lit puts each RUN line in braces and joins them with &&, where bash ignores `set -e`: a loop would
# pass if only its last round did. This steps out of the braces, so that any failure fails the test.
config.substitutions.append((r"^(%dbg\([^)]*\))(.*\S.*)$",
                             SubstituteCaptures(r"\1 :; }; }; set -e; \2; test $? = 0; { { :")))

# Features, for REQUIRES and UNSUPPORTED lines.
programs = ["clang-14", "gfortran", "rustc", "gdb", "perf", "valgrind", "dot", "man", "zsh", "git",
            "dpkg-deb", "llvm-jitlink", "ld64.lld"]
features = {name: shutil.which(name, path=config.environment["PATH"]) for name in programs} | {
    "asan": "address" in config.sanitizers,
    "tsan": "thread" in config.sanitizers,
    "sanitizer": any(config.sanitizers),
    "jansson": config.have_jansson,
    "zydis": config.have_zydis,
    "git-checkout": os.path.exists(f"{config.source_root}/.git"),
    "shared": os.path.isdir(shared),
    # Under emulation, that is the library of the real processor.
    "llvm-libunwind": "GRAFT_EMULATED" not in os.environ
    and glob.glob("/usr/lib/llvm-*/lib/libunwind.so.1"),
}
config.available_features.update(name for name, present in features.items() if present)
