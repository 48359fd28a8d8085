# SPDX-License-Identifier: BSD-3-Clause
"""The MPI examples, under conda-forge's Open MPI and its UCX."""

import os
import sys

import pytest
from support import BUILD, EXAMPLES, RUN, carried, run, shell_function

MPIRUN_FLAGS = """
    -n 2 --allow-run-as-root --oversubscribe --bind-to none
    --prtemca plm_ssh_agent false --mca btl self
    --mca pml ucx --mca osc ucx --mca pml_ucx_tls any --mca pml_ucx_devices any
"""


@pytest.fixture
def mpirun(open_mpi, simulated):
    simulated["LD_LIBRARY_PATH"] += f":{open_mpi}/lib"

    def launch(*command, status=0, **env):
        launcher = [open_mpi / "bin/mpirun", *MPIRUN_FLAGS.split()]
        return run(*launcher, *command, env=simulated | env, status=status).stdout

    return launch


@pytest.fixture(scope="module")
def mpi_send(open_mpi, tmp_path_factory):
    program = tmp_path_factory.mktemp("mpi") / "mpi_send"
    run(
        open_mpi / "bin/mpicc",
        *("-Wall", "-Wextra", "-Werror", EXAMPLES / "mpi_send.c", "-o", program),
        *shell_function("configured", "CUDA_CPPFLAGS").split(),
        *(f"-L{BUILD}/sim", "-l:libcuda.so.1", "-ldl"),
        env=os.environ | {"OMPI_CC": "cc"},
    )
    return program


def arrays(allocator, *options):
    small = ["--mib", "16", "--rounds", "2", "--repeat", "1", "--require-cuda-pool"]
    script = EXAMPLES / "mpi_arrays.py"
    return [sys.executable, "-m", "mpi4py", script, allocator, *small, *options]


@pytest.mark.parametrize("transports", ["all", "cuda_ipc,cuda_copy,sm,self"])
def test_c_program(mpirun, mpi_send, transports):
    assert carried(mpirun(RUN, mpi_send, UCX_TLS=transports)) == [(80, 80)]


def test_c_program_with_two_copies_of_the_module(mpirun, mpi_send, wheel):
    launcher = wheel / "bin/ucx_cuda_pool_run"
    assert carried(mpirun(launcher, mpi_send, PYTHONPATH=str(wheel))) == [(80, 80)]


def test_c_program_without_the_module(mpirun, mpi_send):
    assert carried(mpirun(mpi_send)) == [(0, 80)]


@pytest.mark.parametrize("allocator", ["plain", "core-pool", "core-vmm"])
def test_mpi4py_sends_gets_and_puts(mpirun, allocator):
    assert carried(mpirun(RUN, *arrays(allocator))) == [(32, 32)] * 3


def test_mpi4py_reaches_the_default_pool_through_its_owner(mpirun):
    output = mpirun(RUN, *arrays("default-pool", "--operations", "get", "put"))
    assert carried(output) == [(32, 32)] * 2
    assert "bytes.pool.relay" in output


def test_mpi4py_example_notices_a_missing_module(mpirun):
    output = mpirun(*arrays("plain", "--operations", "send"), status=1)
    assert "16 MiB verified" in output
    assert "cuda_pool is not loaded" in output
