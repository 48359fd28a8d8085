/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What the transport relies on the CUDA driver to do. The same program runs on
 * a GPU and on the simulator, which keeps the two alike.
 */

#include "gpu.h"

#include <unistd.h>

namespace {

class StartOnDeviceZero : public testing::EmptyTestEventListener {
    void OnTestStart(const testing::TestInfo &test) override
    {
        use_device(0);
    }
};

} // namespace

int main(int argc, char **argv)
{
    char name[128] = "";

    testing::InitGoogleTest(&argc, argv);

    /* A real driver ignores these. */
    setenv(CUDA_SIM_ENV_WORLD, ("contract" + std::to_string(getpid())).c_str(),
           0);
    setenv(CUDA_SIM_ENV_DEVICES, "3", 1);
    setenv(CUDA_SIM_ENV_PEERS, "0-1", 1);
    setenv(CUDA_SIM_ENV_MEMORY, "16G", 1);

    Process::start_ancestor();
    if (CUresult result = cuInit(0)) {
        std::cerr << "cuInit: " << testing::PrintToString(result) << "\n";
        return EXIT_FAILURE;
    }

    cuDeviceGetName(name, sizeof(name), 0);
    std::cout << "Device 0: " << name << std::endl;
    testing::UnitTest::GetInstance()->listeners().Append(new StartOnDeviceZero);

    int status = RUN_ALL_TESTS();
    neighbour().kill();
    Process::stop_ancestor();
    return status;
}
