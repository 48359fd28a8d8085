/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What the transport relies on the CUDA driver to do. The same program runs on
 * a GPU and on the simulator, which keeps the two alike.
 */

#include "gpu.h"

#include <csignal>
#include <cstring>

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {

constexpr unsigned SECONDS_PER_TEST = 60;

/* Shared with the process that runs the tests, and so outlives its crash. */
struct Progress {
    /* A filter of the tests that have begun, each after a colon. */
    char begun[65536];
    bool failed;
};

Progress *progress;

class Listener : public testing::EmptyTestEventListener {
    void OnTestStart(const testing::TestInfo &test) override
    {
        size_t used = strlen(progress->begun);

        snprintf(progress->begun + used, sizeof(progress->begun) - used,
                 ":%s.%s", test.test_suite_name(), test.name());
        alarm(SECONDS_PER_TEST);
        use_device(0);
    }

    void OnTestEnd(const testing::TestInfo &test) override
    {
        progress->failed |= test.result()->Failed();
    }
};

int run_remaining_tests()
{
    std::string &filter = testing::GTEST_FLAG(filter);
    char name[128]      = "";

    if (progress->begun[0] != '\0') {
        filter += (filter.find('-') == std::string::npos) ? "-" : ":";
        filter += progress->begun + 1;
    }

    Process::start_ancestor();
    if (CUresult result = cuInit(0)) {
        std::cerr << "cuInit: " << testing::PrintToString(result) << "\n";
        return EXIT_FAILURE;
    }

    cuDeviceGetName(name, sizeof(name), 0);
    std::cout << "Device 0: " << name << std::endl;
    testing::UnitTest::GetInstance()->listeners().Append(new Listener);

    int status = RUN_ALL_TESTS();
    neighbour().kill();
    Process::stop_ancestor();
    return status;
}

} // namespace

/* A test that crashes or hangs fails, and a new process runs the rest. */
int main(int argc, char **argv)
{
    testing::InitGoogleTest(&argc, argv);

    /* A real driver ignores these. */
    setenv(CUDA_SIM_ENV_WORLD, ("contract" + std::to_string(getpid())).c_str(),
           0);
    setenv(CUDA_SIM_ENV_DEVICES, "3", 1);
    setenv(CUDA_SIM_ENV_PEERS, "0-1", 1);
    setenv(CUDA_SIM_ENV_MEMORY, "16G", 1);

    progress = static_cast<Progress *>(mmap(nullptr, sizeof(Progress),
                                            PROT_READ | PROT_WRITE,
                                            MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    if (progress == MAP_FAILED) {
        perror("mmap");
        return EXIT_FAILURE;
    }

    for (;;) {
        size_t begun_before = strlen(progress->begun);
        int status          = 0;

        fflush(nullptr);
        pid_t runner = fork();
        if (runner == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            return run_remaining_tests();
        }

        if ((runner < 0) || (waitpid(runner, &status, 0) < 0)) {
            perror("cannot run the tests");
            return EXIT_FAILURE;
        }

        if (WIFEXITED(status)) {
            return progress->failed ? EXIT_FAILURE : WEXITSTATUS(status);
        }

        printf("The tests' process ended: %s\n", strsignal(WTERMSIG(status)));
        if (strlen(progress->begun) == begun_before) {
            return EXIT_FAILURE;
        }

        printf("[  FAILED  ] %s (0 ms)\n", strrchr(progress->begun, ':') + 1);
        progress->failed = true;
    }
}
