# SPDX-License-Identifier: BSD-3-Clause
import json
import os
import signal
import subprocess

from support import BENCH, BUILD, FABRIC_KINDS, FAULTY_UCP, KINDS, ToolTest

# The first has the get that FAULTY_UCP breaks; the second must still run.
FAULTY_RUN = ["--verify", "--ucx", FAULTY_UCP, "--kinds", "plain", "--only", "ours"]
FAULTY_RUN += ["--rows", "get-8-of-64M,get@4K"]


class BenchTest(ToolTest):
    def verify(self, *arguments, **keywords):
        return self.run_json(BENCH, "--verify", *arguments, **keywords)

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
        run = self.verify("--rows", "all")
        has_lists = int(run["ucx"].split(".")[1]) >= 23

        self.assertEqual({cell["row"] for cell in run["cells"]}, rows)
        self.assertEqual({cell["kind"] for cell in run["cells"]}, set(KINDS))
        self.assertTrue(run["simulated"] and run["complete"] and not run["timed"])
        for cell in run["cells"]:
            with self.subTest(row=cell["row"], kind=cell["kind"]):
                if cell["row"].startswith("list-") and not has_lists:
                    self.assertEqual(cell["ours"]["status"], "skipped")
                    self.assertIn("scatter-gather needs", cell["ours"]["reason"])
                    continue
                for result in cell["ours"], cell["stock"]:
                    self.assertEqual(result["status"], "ok", result["reason"])
                    self.assertGreater(result["verified_bytes"], 0)
                    self.assertEqual(result["figures"], {})
                if cell["limit"] is not None:
                    self.assertEqual(cell["limit"]["status"], "ok")
                    self.assertEqual(cell["limit"]["figures"], {})
                if cell["row"] in ("get-256M", "put-256M", "scatter-4096"):
                    self.assertNotIn("ucx", cell["ours"]["path"])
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

    def test_an_interrupted_run_leaves_valid_json(self):
        with subprocess.Popen(
            [BENCH, "--json", *FAULTY_RUN],
            env=self.environment(FAULT="hang"),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as bench:
            next(line for line in bench.stderr if line.startswith(b"row "))
            bench.send_signal(signal.SIGTERM)
            stdout, _ = bench.communicate(timeout=60)
        self.assertEqual(bench.returncode, 1)
        self.assertFalse(json.loads(stdout)["complete"])

    def test_odd_text_stays_text(self):
        name = 'a"b\\c\n{é,*}\U0001f680'
        module = os.fsencode(self.scratch() / name) + b"\xff\xed\xa0\x80"
        os.symlink(BUILD / "plugin", module)
        run = self.verify("--rows", "get-8", "--kinds", "plain", "--module", module)
        self.assertTrue(run["command"][-1].endswith(name + 4 * "\ufffd"))
