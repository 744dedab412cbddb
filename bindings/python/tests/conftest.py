import itertools
import subprocess
import sysconfig

import pytest


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    numbers = itertools.count()

    def run(command, source, name=None):
        path = folder / (name or f"object{next(numbers)}.c")
        path.write_text(source)
        subprocess.run([*command, "-O2", "-c", path, "-o", path.with_suffix(".o")], check=True)
        return path.with_suffix(".o")
    return run


@pytest.fixture(scope="session")
def cc(build):
    return lambda source, name=None: build(["cc", "-fPIC"], source, name)


@pytest.fixture(scope="session")
def bpf_cc(build):
    command = ["clang-22", "-target", "bpf", "-g", "-include", "linux/bpf.h", "-include",
               "bpf/bpf_helpers.h", f"-I/usr/include/{sysconfig.get_config_var('MULTIARCH')}"]
    return lambda source, name=None: build(command, source, name)
