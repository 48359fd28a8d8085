# SPDX-License-Identifier: BSD-3-Clause
import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from support import BENCH, BUILD, FABRIC_KINDS, FAULTY_UCP, KINDS, ToolTest

# The first has the get that FAULTY_UCP breaks; the second must still run.
FAULTY_RUN = ["--verify", "--ucx", FAULTY_UCP, "--kinds", "plain", "--only", "ours"]
FAULTY_RUN += ["--rows", "get-8-of-64M,get@4K"]
ONE_CELL = ["--verify", "--rows", "get-256M", "--kinds", "pool"]
ROW_OF_EACH_WORK = (
    "get@4K,put@4K,tag@256K,tag-peer@4K,ping-pong-128K,ping-pong-2K-peer,churn-20M,"
    "post-4096,get-8-after-pool,keys-50,busy-8,product-512,first-read-2M,touch-40G,"
    "peers-20,idle"
)

# Notes each call as: argument, input, pipe directory, log directory.
MPS_CONTROL = """#!/bin/sh
[ -d "$CUDA_MPS_PIPE_DIRECTORY" ] && [ -d "$CUDA_MPS_LOG_DIRECTORY" ] || exit 1
echo "$1,$(cat),$CUDA_MPS_PIPE_DIRECTORY,$CUDA_MPS_LOG_DIRECTORY" >>"${0%/*}/calls"
echo "this must stay out of the JSON"
[ "${1:-quit}" != "$FAILING_CALL" ]
"""


class BenchTest(ToolTest):
    def verify(self, *arguments, **keywords):
        return self.run_json(BENCH, "--verify", *arguments, **keywords)

    def assert_verified(self, result):
        self.assertEqual(result["status"], "ok", result["reason"])
        self.assertGreater(result["verified_bytes"], 0)
        self.assertEqual(result["figures"], {})

    def test_bad_usage_names_the_cause(self):
        for message, *arguments in [
            ("unrecognized option", "--fast"),
            ("unexpected argument 'x'", "x"),
            ("no row or group is called 'get-9'", "--rows", "get-8,get-9"),
            ("no row or group is called ''", "--rows", "get-8,"),
            ("no kind of memory is called 'host'", "--kinds", "vmm,host"),
            ("none of these rows", "--rows", "touch", "--kinds", "plain"),
            ("--only takes ours or stock", "--only", "both"),
            ("--time takes a number", "--time", "nan"),
            ("--time takes a number", "--time", "1s"),
            ("--repeats takes a whole number from 1 to 100", "--repeats", "101"),
            ("--devices takes a whole number", "--devices", "0,1,2"),
            ("there is no GPU 5", "--verify", "--devices", "5"),
            ("--hide-gpus needs two GPUs", "--hide-gpus"),
            ("cannot use GPU 5 alone", "--verify", "--hide-gpus", "--devices", "0,5"),
            ("--stock-module: no libuct_cudapool.so", "--stock-module", BUILD / "sim"),
            ("No such file", "--ucx", BUILD / "absent"),
            ("no libucp under", "--ucx", BUILD / "plugin"),
            ("cannot find libuct_cudapool.so", "--module", BUILD / "sim"),
        ]:
            with self.subTest(arguments=arguments):
                self.assert_refused(message, BENCH, *arguments)

    def test_refuses_an_old_ucx(self):
        self.assert_refused(
            "1.18 or later", BENCH, "--ucx", FAULTY_UCP, FAULT_OLD_VERSION="1"
        )

    def test_refuses_to_time_the_simulator(self):
        self.assert_refused("pass --verify", BENCH, "--json")

    def test_every_row_is_verified_and_none_is_timed(self):
        listing, _ = self.run_tool(BENCH, "--list")
        rows = {line.split()[1] for line in listing.decode().splitlines()[1:]}
        run = self.verify("--rows", "all", "--only", "ours")
        has_lists = int(run["ucx"].split(".")[1]) >= 23

        self.assertEqual({cell["row"] for cell in run["cells"]}, rows)
        self.assertEqual({cell["kind"] for cell in run["cells"]}, set(KINDS))
        self.assertFalse(run["mps"] or run["hidden_gpus"] or run["stock_module"])
        self.assertTrue(run["simulated"] and run["complete"] and not run["timed"])
        for cell in run["cells"]:
            with self.subTest(row=cell["row"], kind=cell["kind"]):
                if cell["row"].startswith("list-") and not has_lists:
                    self.assertEqual(cell["ours"]["status"], "skipped")
                    self.assertIn("scatter-gather needs", cell["ours"]["reason"])
                    continue
                self.assert_verified(cell["ours"])
                if cell["limit"] is not None:
                    self.assertEqual(cell["limit"]["status"], "ok")
                    self.assertEqual(cell["limit"]["figures"], {})
                if cell["row"] in ("get-256M", "put-256M", "scatter-4096") or (
                    cell["group"] in ("first-read", "product")
                ):
                    self.assertNotIn("ucx", cell["ours"]["path"])

    def test_stock_runs_each_kind_of_work(self):
        for cell in self.verify("--rows", ROW_OF_EACH_WORK, "--only", "stock")["cells"]:
            with self.subTest(row=cell["row"], kind=cell["kind"]):
                self.assert_verified(cell["stock"])
                self.assertEqual(cell["stock"]["path"], "ucx")

    def test_fabric_kinds_run_where_permitted(self):
        arguments = ["--rows", "get-256M", "--only", "ours"]
        cells = self.verify(*arguments, CUDA_SIM_IMEX_CHANNEL="0")["cells"]
        self.assertEqual([cell["kind"] for cell in cells], KINDS + FABRIC_KINDS)
        for cell in cells:
            self.assertNotIn("ucx", cell["ours"]["path"])

        (cell,) = self.verify(*arguments, "--kinds", "fabric-vmm")["cells"]
        self.assertEqual(cell["ours"]["status"], "skipped")
        self.assertIn("NOT_PERMITTED", cell["ours"]["reason"])

    def test_stock_runs_without_a_module_that_the_environment_loads(self):
        (cell,) = self.verify(
            *("--rows", "get-256M", "--kinds", "pool"),
            UCX_PLUGIN_PATH=str(BUILD / "plugin"),
            UCX_MODULES="all",
            UCX_TLS="cuda_pool,cuda_copy,sm,tcp",
        )["cells"]
        self.assertNotIn("ucx", cell["ours"]["path"])
        self.assertEqual(cell["stock"]["path"], "ucx")

    def test_stock_can_load_another_module(self):
        other = self.scratch().resolve() / "other"
        shutil.copytree(BUILD / "plugin", other)
        stdout, table = self.run_tool(
            BENCH, "--json", *ONE_CELL, "--stock-module", other
        )
        run = json.loads(stdout)
        self.assertEqual(run["module"], str(BUILD / "plugin"))
        self.assertEqual(run["stock_module"], str(other))
        self.assertRegex(table, f"stock: .* with cuda_pool from {other}")
        self.assertNotIn("ucx", run["cells"][0]["stock"]["path"])

        # Only a side that loads these very files can miss them.
        for file in other.iterdir():
            file.write_bytes(b"")
        (cell,) = self.run_json(BENCH, *ONE_CELL, "--stock-module", other)["cells"]
        self.assertEqual(cell["ours"]["status"], "ok")
        self.assertIn("did not load the module", cell["stock"]["reason"])

    def test_gpus_are_hidden_within_the_users_own_list(self):
        arguments = [*ONE_CELL, "--only", "ours", "--hide-gpus", "--devices", "1,0"]
        for visible, is_carried in ("2,3", True), ("1,2", False):
            run = self.run_json(
                BENCH,
                *arguments,
                CUDA_SIM_DEVICES="4",
                CUDA_SIM_PEERS="2-3",
                CUDA_VISIBLE_DEVICES=visible,
            )
            self.assertTrue(run["hidden_gpus"] and run["card"])
            path = run["cells"][0]["ours"]["path"]
            self.assertEqual(path in ("copy", "kernel"), is_carried, path)
        self.assert_refused(
            "no GPU 1; 1 are", BENCH, *arguments, CUDA_VISIBLE_DEVICES="0"
        )

    def test_slow_work_is_cut_short(self):
        arguments = ["--rows", "scatter-112000", "--kinds", "plain", "--only", "ours"]
        (whole,) = self.verify(*arguments, "--slow", "600")["cells"]
        (part,) = self.verify(*arguments, "--slow", "0")["cells"]
        self.assertEqual(
            part["ours"]["verified_bytes"] * whole["regions"],
            whole["ours"]["verified_bytes"],
        )

    def test_a_broken_cell_is_reported_and_the_run_goes_on(self):
        for fault, status, reason in [
            ("drop", "failed", "never written"),
            ("shift", "failed", "wrong data at offset"),
            ("error", "failed", "ucp_get_nbx failed: Input/output error"),
            ("crash", "crashed", "process 0: Killed"),
            ("hang", "hung", "no answer"),
        ]:
            with self.subTest(fault=fault):
                timeout = "4" if fault == "hang" else "60"
                broken, following = self.run_json(
                    BENCH, *FAULTY_RUN, "--timeout", timeout, status=1, FAULT=fault
                )["cells"]
                self.assertEqual(broken["ours"]["status"], status)
                self.assertIn(reason, broken["ours"]["reason"])
                self.assertEqual(following["ours"]["status"], "ok")

    @contextmanager
    def hung_run(self, *arguments):
        with subprocess.Popen(
            [BENCH, "--json", *arguments, *FAULTY_RUN],
            env=self.environment(FAULT="hang"),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as bench:
            next(line for line in bench.stderr if line.startswith(b"row "))
            yield bench

    def interrupt(self, bench):
        bench.send_signal(signal.SIGTERM)
        stdout, _ = bench.communicate(timeout=60)
        return json.loads(stdout)

    def test_an_interrupted_run_leaves_valid_json(self):
        with self.hung_run() as bench:
            run = self.interrupt(bench)
        self.assertEqual(bench.returncode, 1)
        self.assertFalse(run["complete"])

    def test_one_cpu_binds_every_thread(self):
        with self.hung_run("--one-cpu") as bench:
            peers = Path(f"/proc/{bench.pid}/task/{bench.pid}/children").read_text()
            cpus = [
                os.sched_getaffinity(int(thread))
                for peer in peers.split()
                for thread in os.listdir(f"/proc/{peer}/task")
            ]
            run = self.interrupt(bench)
        self.assertTrue(run["one_cpu"])
        self.assertGreater(len(cpus), 2)
        self.assertEqual({len(each) for each in cpus}, {1})

    def test_odd_text_stays_text(self):
        name = 'a"b\\c\n{é,*}\U0001f680'
        module = os.fsencode(self.scratch() / name) + b"\xff\xed\xa0\x80"
        os.symlink(BUILD / "plugin", module)
        run = self.verify("--rows", "get-8", "--kinds", "plain", "--module", module)
        self.assertTrue(run["command"][-1].endswith(name + 4 * "\ufffd"))


class MpsTest(ToolTest):
    def setUp(self):
        self.programs, self.tmp = self.scratch(), self.scratch()
        control = self.programs / "nvidia-cuda-mps-control"
        control.write_text(MPS_CONTROL)
        control.chmod(0o755)
        self.variables = {
            "PATH": f"{self.programs}:{os.environ['PATH']}",
            "TMPDIR": str(self.tmp),
            "CUDA_SIM_MPS": "1",
        }

    def run_bench(self, status=0, **variables):
        command = [BENCH, "--json", "--mps", *ONE_CELL, "--only", "ours"]
        return self.run_tool(*command, status=status, **self.variables | variables)

    def assert_daemon_came_and_went(self):
        calls = self.programs / "calls"
        start, end = (line.split(",") for line in calls.read_text().splitlines())
        calls.unlink()
        self.assertEqual(start[:2], ["-d", ""])
        self.assertEqual(end, ["", "quit", *start[2:]])
        for directory in start[2:]:
            self.assertTrue(directory.startswith(f"{self.tmp}/"))
        self.assertEqual(list(self.tmp.iterdir()), [])

    def test_the_run_has_a_daemon_of_its_own(self):
        stdout, table = self.run_bench(CUDA_MPS_PIPE_DIRECTORY=str(self.programs))
        self.assertTrue(json.loads(stdout)["mps"])
        self.assertIn("under MPS", table)
        self.assert_daemon_came_and_went()

    def test_refuses_to_measure_when_the_driver_ignores_the_daemon(self):
        _, stderr = self.run_bench(status=2, CUDA_SIM_MPS="0")
        self.assertIn("the driver says that MPS is off", stderr)
        self.assert_daemon_came_and_went()

    def test_a_missing_or_failing_control_program_is_named(self):
        _, stderr = self.run_bench(status=2, PATH=str(self.tmp))
        self.assertRegex(stderr, "cannot run nvidia-cuda-mps-control.*No such file")
        _, stderr = self.run_bench(status=2, FAILING_CALL="-d")
        self.assertIn("did not start a daemon", stderr)
        self.assertEqual(list(self.tmp.iterdir()), [])
        _, stderr = self.run_bench(status=1, FAILING_CALL="quit")
        self.assertIn(f"its pipes and logs are in {next(self.tmp.iterdir())}", stderr)

    def test_no_signal_leaves_the_daemon_behind(self):
        for number in signal.SIGINT, signal.SIGKILL:
            with (
                self.subTest(signal=number),
                subprocess.Popen(
                    [BENCH, "--json", "--mps", *FAULTY_RUN],
                    env=self.environment(FAULT="hang", **self.variables),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                ) as bench,
            ):
                next(line for line in bench.stderr if line.startswith(b"row "))
                os.killpg(bench.pid, number)
                bench.communicate(timeout=60)
                self.assert_daemon_came_and_went()
