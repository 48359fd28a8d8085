# SPDX-License-Identifier: BSD-3-Clause
import re
import shutil

from support import BENCH, BUILD, FABRIC_KINDS, INFO, KINDS, SOURCE, ToolTest


def subjects(report):
    return [finding["subject"] for finding in report["findings"]]


class InfoTest(ToolTest):
    def test_bad_usage_names_the_cause(self):
        self.assert_refused("unrecognized option", INFO, "--tests")
        self.assert_refused("unexpected argument", INFO, "test")
        self.assert_refused("--timeout takes a number", INFO, "--timeout", "-1")
        self.assert_refused("no libucp under", INFO, "--ucx", BUILD / "plugin")
        self.assert_refused("no libuct_cudapool.so in", INFO, "--module", BUILD / "sim")

    def test_help_manual_and_docs_name_the_same_options(self):
        docs = (SOURCE / "docs/tools.md").read_text()
        for tool in BENCH, INFO:
            (manual,) = SOURCE.glob(f"src/tools/*/{tool.name}.1")
            manual_text = manual.read_text().replace("\\-", "-")
            usage, _ = self.run_tool(tool, "--help")
            options = set(re.findall(r"--[a-z-]+", usage.decode()))
            self.assertIn("--json", options)
            self.assertEqual(set(re.findall(r"--[a-z-]+", manual_text)), options)
            self.assertLessEqual(options, set(re.findall(r"--[a-z-]+", docs)))

    def test_each_kind_is_carried(self):
        report = self.run_json(INFO, "--test", CUDA_SIM_IMEX_CHANNEL="0")
        cases = report["test"]["cases"]
        self.assertTrue(report["test"]["passed"] and report["fabric"]["usable"])
        self.assertEqual({case["kind"] for case in cases}, {*KINDS, *FABRIC_KINDS})
        for case in cases:
            self.assertNotIn("ucx", case["path"])
            self.assertGreater(case["verified_bytes"], 0)
            self.assertEqual("relay" in case["path"], case["kind"] == "default-pool")

    def test_fails_when_right_bytes_come_by_another_path(self):
        report = self.run_json(INFO, "--test", status=1, UCX_CUDA_POOL_RELAY="n")
        self.assertIn("UCX_CUDA_POOL_RELAY", subjects(report))
        self.assertEqual({case["kind"] for case in report["test"]["cases"]}, set(KINDS))
        for case in report["test"]["cases"]:
            self.assertEqual(case["status"], "ok")
            self.assertEqual(case["passed"], case["kind"] != "default-pool")

    def test_text_names_the_list_that_leaves_the_transport_out(self):
        stdout, _ = self.run_tool(INFO, "--test", status=1, UCX_TLS="cuda,sm,tcp")
        self.assertIn(b"UCX_TLS: 'cuda,sm,tcp' leaves out cuda_pool", stdout)
        self.assertIn(b"simulated", stdout)
        self.assertRegex(stdout, rb"vmm +put +slow +ucx")

    def test_fails_without_a_gpu(self):
        report = self.run_json(INFO, "--test", status=1, CUDA_SIM_DEVICES="0")
        self.assertEqual(report["gpus"], [])
        self.assertIn("CUDA", subjects(report))

    def test_the_fix_that_it_gives_loads_the_module(self):
        report = self.run_json(INFO)
        self.assertEqual(subjects(report), ["environment"])
        self.assertTrue(report["module"]["loads"] and report["ucx"]["cuda_pool"])
        name, value = re.search(
            r"set (\w+)=(.*)\.$", report["findings"][0]["fix"]
        ).groups()
        self.assertEqual(subjects(self.run_json(INFO, **{name: value})), [])

    def test_settings_are_findings_only_when_they_hurt(self):
        for name, harmful, harmless in [
            ("UCX_TLS", "^cuda_pool", "^cuda_ipc"),
            ("UCX_TLS", "cuda_pool,tcp", "cuda_pool,cuda,tcp"),
            ("UCX_MODULES", "^cudapool", "^ib"),
            ("UCX_RNDV_THRESH", "inf", "8192"),
            ("UCX_CUDA_POOL_KERNEL", "No", "y"),
            ("UCX_CUDA_POOL_SOCKET_DIR", str(BUILD / "absent"), str(self.scratch())),
            ("PYTORCH_ALLOC_CONF", 'backend:cudaMallocAsync,"\\', "backend:native"),
        ]:
            with self.subTest(name=name, value=harmful):
                report = self.run_json(INFO, **{name: harmful})
                finding = report["findings"][subjects(report).index(name)]
                self.assertIn(harmful, finding["problem"])
                self.assertNotIn(
                    name, subjects(self.run_json(INFO, **{name: harmless}))
                )

    def test_describes_several_gpus(self):
        report = self.run_json(
            INFO,
            CUDA_SIM_DEVICES="3",
            CUDA_SIM_PEERS="0-2",
            CUDA_SIM_LINK="pcie",
            UCX_CUDA_POOL_PTR_WORKAROUND="on",
        )
        self.assertEqual(
            [gpu["peer_access"] for gpu in report["gpus"]],
            [[True, False, True], [False, True, False], [True, False, True]],
        )
        self.assertEqual(len({gpu["uuid"] for gpu in report["gpus"]}), 3)
        self.assertEqual(report["fabric"]["error"], "CUDA_ERROR_NOT_PERMITTED")
        self.assertTrue(report["ucx"]["workaround"] and not report["nvlink"])
        self.assertEqual(subjects(report).count("GPUs"), 2)

    def test_a_moved_installation_finds_its_own_module(self):
        prefix = self.scratch().resolve() / "[moved]"
        shutil.copytree(BUILD / "plugin", prefix / "lib/ucx-cuda-pool")
        (prefix / "bin").mkdir()
        module = self.run_json(shutil.copy(INFO, prefix / "bin"))["module"]
        self.assertEqual(module["directory"], str(prefix / "lib/ucx-cuda-pool"))
        self.assertTrue(module["loads"])
