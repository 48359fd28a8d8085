# SPDX-License-Identifier: BSD-3-Clause
"""UCX as Python wheels bring it: renamed in NIXL's, and private in libucx's."""

import json
import re
import sys

import pytest
from support import (
    BUILD,
    EXAMPLES,
    RUN,
    SITE_PACKAGES,
    SOURCE,
    carried,
    run,
    ucx_prefix,
    wheel_install,
)

# A NIXL release for each UCX that it has bundled.
NIXL_RELEASES = {"1.20": "1.0.0", "1.21": "1.3.2", "1.22": "1.4.1", "1.23": "1.5.2"}
KV_CACHE = ["--layers", "4", "--blocks", "128", "--repeat", "1", "--require-cuda-pool"]

PRINT_UCX_VERSION = """
import ctypes, glob, sys
(path,) = glob.glob(sys.argv[1] + "/nixl_cu13.libs/libucp-*")
version = ctypes.CDLL(path).ucp_get_version_string
version.restype = ctypes.c_char_p
print(version().decode())
"""

# Prints the resources of a UCP context in the libucx wheel's UCX.
PRINT_RESOURCES = """
import ctypes, libucx
ucp = libucx.load_library()[-1]
features, tag = 1, 1
params = (ctypes.c_uint64 * 32)(features, tag)
context = ctypes.c_void_p()
assert ucp.ucp_init_version(1, 18, params, None, ctypes.byref(context)) == 0
ucp.ucp_context_print_info(context, ctypes.c_void_p.in_dll(ctypes.CDLL(None), "stdout"))
ucp.ucp_cleanup(context)
"""

# Skips the destructors, in which two UCXs that share symbols crash by themselves.
START_UCP_AND_LEAVE = """
import ctypes, os, sys
params, context = (ctypes.c_uint64 * 32)(1, 1), ctypes.c_void_p()
init = ctypes.CDLL(sys.argv[1]).ucp_init_version
os._exit(init(1, 18, params, None, ctypes.byref(context)))
"""


def install_nixl(ucx):
    release = NIXL_RELEASES[ucx]
    wheels = [f"nixl=={release}", f"nixl-cu13=={release}"]
    return wheel_install(f"nixl-{release}", *wheels)


@pytest.fixture
def nixl(ucx, simulated, tmp_path):
    """An environment with the NIXL wheel that bundles the given UCX."""
    directory = install_nixl(ucx)
    bundled = run(sys.executable, "-c", PRINT_UCX_VERSION, directory).stdout
    assert bundled.startswith(ucx)

    # NIXL imports PyTorch to recognize its tensors, of which there are none here.
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text(
        "from . import version\nclass Tensor: ..."
    )
    (tmp_path / "torch/version.py").write_text("cuda = '13.0'")
    return simulated | {"PYTHONPATH": f"{directory}:{tmp_path}"}


def kv_cache(*launcher, allocator="plain", env, status=0):
    example = [sys.executable, EXAMPLES / "nixl_kv_cache.py", allocator, *KV_CACHE]
    return run(*launcher, *example, env=env, status=status).stdout


@pytest.mark.parametrize("allocator", ["plain", "default-pool"])
@pytest.mark.parametrize("ucx", NIXL_RELEASES)
def test_nixl_under_run(nixl, allocator):
    assert carried(kv_cache(RUN, allocator=allocator, env=nixl)) == [(8, 8)]


@pytest.mark.parametrize(("ucx", "kind"), [("1.20", "pool"), ("1.23", "vmm")])
def test_nixl_maps_cuda_core_buffers(nixl, kind):
    output = kv_cache(RUN, allocator=f"core-{kind}", env=nixl)
    assert carried(output) == [(8, 8)]
    assert f"bytes.{kind}." in output
    assert "relay" not in output


@pytest.mark.parametrize("ucx", ["1.22", "1.23"])
def test_nixl_with_the_plugin_path_alone(nixl):
    assert carried(kv_cache(RUN, "--no-preload", env=nixl)) == [(8, 8)]


@pytest.mark.parametrize("ucx", ["1.23"])
def test_nixl_with_deep_binding(nixl):
    assert carried(kv_cache(RUN, env=nixl | {"NIXL_UCX_DEEPBIND": "1"})) == [(8, 8)]


@pytest.mark.parametrize("ucx", ["1.23"])
def test_nixl_writes_with_one_list_when_asked_to(nixl):
    asked = {"NIXL_UCX_SGL_ENABLE": "1", "UCX_PROTO_INFO": "y"}
    output = kv_cache(RUN, env=nixl | asked)
    assert re.search(r"\| sgl +\| cuda_pool/cuda ", output)
    assert carried(output) == [(8, 8)]


@pytest.mark.parametrize("ucx", ["1.23"])
def test_nixl_without_the_module(nixl):
    output = kv_cache(env=nixl, status=1)
    assert output.count("4 MiB verified") == 2
    assert "cuda_pool is not loaded" in output


def test_carries_scatter_gather_puts(simulated):
    (libucp,) = install_nixl("1.23").glob("nixl_cu13.libs/libucp-*")
    bench = [BUILD / "ucx_cuda_pool_bench", "--ucx", libucp, "--only", "ours"]
    output = run(*bench, "--rows", "list-*", "--verify", "--json", env=simulated).stdout
    cells = json.loads(output)["cells"]
    assert len(cells) == 6
    for cell in cells:
        assert cell["ours"]["status"] == "ok", cell["ours"]["reason"]
        assert cell["ours"]["verified_bytes"] > 0
        assert "ucx" not in cell["ours"]["path"]


def test_a_second_ucx_keeps_its_own_variables(simulated):
    """The program holds copies of the first UCX's, which must gain no settings."""
    run(SOURCE / "contrib/setup", "cuda_pool_copied_data")
    (libucp,) = install_nixl("1.23").glob("nixl_cu13.libs/libucp-*")
    env = simulated | {"UCX_PLUGIN_PATH": str(BUILD / "plugin")}
    output = run(BUILD / "cuda_pool_copied_data", libucp, env=env).stdout
    assert "component cuda_pool" in output
    assert "settings TCP_" in output
    assert "settings CUDA_POOL_" not in output


def test_stays_out_of_a_ucx_that_another_overrides(simulated):
    (libucp,) = install_nixl("1.22").glob("nixl_cu13.libs/libucp-*")
    libucs = ucx_prefix() / "lib/libucs.so"
    env = simulated | {"LD_PRELOAD": f"{libucs}:{BUILD}/plugin/libuct_cudapool.so"}
    errors = run(sys.executable, "-c", START_UCP_AND_LEAVE, libucp, env=env).stderr
    assert errors.count("another UCX in this process overrides") == 1


@pytest.mark.parametrize("ucx", ["1.21", "1.23"])
def test_nixl_under_the_wheels_run(nixl, wheel):
    nixl["PYTHONPATH"] += f":{wheel}"
    assert carried(kv_cache(wheel / "bin/ucx_cuda_pool_run", env=nixl)) == [(8, 8)]


@pytest.mark.parametrize("ucx", ["1.21", "1.23"])
def test_nixl_with_the_switch(nixl, python):
    nixl["PYTHONPATH"] += f":{SITE_PACKAGES}"
    example = [python, EXAMPLES / "nixl_kv_cache.py", "plain", *KV_CACHE]
    result = run(*example, env=nixl | {"CUDA_POOL_ENABLE": "y"})
    assert carried(result.stdout) == [(8, 8)]
    assert "cuda_pool:" not in result.stderr
    assert "UCX_PLUGIN_PATH" not in result.stdout


@pytest.mark.parametrize("ucx", ["1.23"])
def test_wheels_tools_find_another_wheels_ucx(nixl, python):
    output = run(python.with_name("ucx_cuda_pool_info"), env=nixl).stdout
    assert "nixl_cu13.libs/libucp" in output


@pytest.mark.parametrize("ucx", ["1.20", "1.22"])
def test_nixl_after_the_import(nixl, wheel, tmp_path):
    script = tmp_path / "main.py"
    script.write_text(
        "import ucx_cuda_pool.enable, nixl_kv_cache\n"
        "if __name__ == '__main__':\n"
        "    raise SystemExit(nixl_kv_cache.main())\n"
    )
    nixl["PYTHONPATH"] += f":{wheel}:{EXAMPLES}"
    output = run(sys.executable, script, "plain", *KV_CACHE, env=nixl).stdout
    assert carried(output) == [(8, 8)]


@pytest.mark.parametrize("ucx", ["1.21", "1.22"])
@pytest.mark.parametrize("way", ["run", "import", "none"])
def test_libucx_wheel_gains_the_transport(simulated, wheel, ucx, way):
    directory = wheel_install(f"libucx-{ucx}", f"libucx-cu13=={ucx}.*")
    launcher = [RUN] if way == "run" else []
    program = PRINT_RESOURCES
    if way == "import":
        program = "import ucx_cuda_pool.enable" + program
    env = simulated | {"PYTHONPATH": f"{directory}:{wheel}"}
    output = run(*launcher, sys.executable, "-c", program, env=env).stdout
    assert "cuda_copy/cuda" in output
    assert output.count("cuda_pool/cuda") == (way != "none")


def test_import_warns_when_it_comes_too_late(simulated, wheel):
    directory = wheel_install("libucx-1.22", "libucx-cu13==1.22.*")
    program = "import libucx; libucx.load_library(); import ucx_cuda_pool.enable"
    env = simulated | {"PYTHONPATH": f"{directory}:{wheel}"}
    assert "already loaded" in run(sys.executable, "-c", program, env=env).stderr
