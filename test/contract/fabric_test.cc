/* SPDX-License-Identifier: BSD-3-Clause */

/* Fabric handles, with and without an IMEX channel. */

#include "gpu.h"

#include <sys/wait.h>
#include <unistd.h>

namespace {

CUresult probe()
{
    CUmemAllocationProp properties = chunk_properties(FABRIC);
    Handle handle;

    EXPECT_OK(cuInit(0));
    CUresult result = cuMemCreate(&handle, CHUNK, &properties, 0);
    return (result == CUDA_SUCCESS) ? cuMemRelease(handle) : result;
}

class NoFabric : public testing::Test {
protected:
    void SetUp() override
    {
        int supported = 0;

        EXPECT_OK(cuDeviceGetAttribute(
                &supported, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED,
                0));
        if ((supported == 0) || (probe() == CUDA_SUCCESS)) {
            GTEST_SKIP()
                    << "needs a GPU that claims fabric, and no IMEX channel";
        }
    }
};

TEST_F(NoFabric, ChunkFailsButPoolWorks)
{
    EXPECT_ERROR(probe(), NOT_PERMITTED);
    neighbour().run([] {
        CUmemoryPool pool = create_pool(FABRIC);

        free_to_pool(alloc_from(pool, MIB));
        EXPECT_OK(cuMemPoolDestroy(pool));
    });
}

/* A GPU refuses the export and dies in the destroy; the simulator, at once. */
TEST_F(NoFabric, TryingToExportAPoolIsFatal)
{
    int status = Process().run_to_death([] {
        use_device();
        CUmemoryPool pool = create_pool(FABRIC);
        CUmemFabricHandle exported;

        free_to_pool(alloc_from(pool, MIB));
        CUresult result =
                cuMemPoolExportToShareableHandle(&exported, pool, FABRIC, 0);
        std::cerr << "the export survived with "
                  << testing::PrintToString(result) << std::endl;
        _exit(cuMemPoolDestroy(pool));
    });

    EXPECT_TRUE(WIFSIGNALED(status)) << "exit status " << WEXITSTATUS(status);
}

/* An exporter with one chunk, filled with ones. */
class Fabric : public testing::Test {
protected:
    void SetUp() override
    {
        exporter =
                std::make_unique<Process>(with({{CUDA_SIM_ENV_CLUSTER, "7"}}));
        if (exporter->run([] { return probe(); }) != CUDA_SUCCESS) {
            GTEST_SKIP() << "needs an IMEX channel";
        }

        handle = exporter->run([] {
            use_device();
            CUmemFabricHandle exported = {};
            Handle chunk               = create_chunk(CHUNK, FABRIC);

            EXPECT_OK(
                    cuMemExportToShareableHandle(&exported, chunk, FABRIC, 0));
            fill(map_chunk(chunk, CHUNK), 1, CHUNK);
            return exported;
        });
    }

    /* A real driver ignores the variable, and has a channel or not. */
    static Environment with(Environment environment)
    {
        environment.insert({CUDA_SIM_ENV_IMEX_CHANNEL, "0"});
        return environment;
    }

    CUresult import_in(const Environment &environment)
    {
        return Process(with(environment)).run([exported = handle] {
            CUmemFabricHandle copy = exported;
            Handle chunk;

            use_device();
            CUresult result =
                    cuMemImportFromShareableHandle(&chunk, &copy, FABRIC);
            if (result == CUDA_SUCCESS) {
                EXPECT_EQ(byte_at(map_chunk(chunk, CHUNK)), 1);
            }
            return result;
        });
    }

    std::unique_ptr<Process> exporter;
    CUmemFabricHandle handle = {};
};

TEST_F(Fabric, HandleIsPlainBytesAndPinsNothing)
{
    EXPECT_OK(import_in({}));
    EXPECT_OK(import_in({}));
    exporter->kill();
    EXPECT_NE(import_in({}), CUDA_SUCCESS);
}

TEST_F(Fabric, HiddenOwnerIsAnInvalidDevice)
{
    if (device_count() < 2) {
        GTEST_SKIP() << "needs two GPUs";
    }

    EXPECT_ERROR(import_in({{"CUDA_VISIBLE_DEVICES", "1"}}), INVALID_DEVICE);
}

TEST_F(Fabric, NeedsTheSameChannelAndClique)
{
    if (cuda_sim_find() == nullptr) {
        GTEST_SKIP() << "needs to choose channels and machines";
    }

    Environment remote = {{CUDA_SIM_ENV_MACHINE, "node1"},
                          {CUDA_SIM_ENV_CLUSTER, "7"}};

    EXPECT_ERROR(import_in({{CUDA_SIM_ENV_IMEX_CHANNEL, ""}}), NOT_PERMITTED);
    EXPECT_ERROR(import_in({{CUDA_SIM_ENV_IMEX_CHANNEL, "1"}}), NOT_PERMITTED);
    EXPECT_OK(import_in(remote));
    remote[CUDA_SIM_ENV_CLIQUE] = "1";
    EXPECT_NE(import_in(remote), CUDA_SUCCESS);
}

} // namespace
