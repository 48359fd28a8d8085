/* SPDX-License-Identifier: BSD-3-Clause */

/* Plain memory shared through cuIpc* handles. */

#include "gpu.h"

namespace {

constexpr unsigned LAZY = CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;

CUipcMemHandle handle_of(CUdeviceptr address)
{
    CUipcMemHandle handle = {};

    EXPECT_OK(cuIpcGetMemHandle(&handle, address));
    return handle;
}

CUdeviceptr open_there(const CUipcMemHandle &handle)
{
    return neighbour().run([handle] {
        CUdeviceptr address = 0;

        EXPECT_OK(cuIpcOpenMemHandle(&address, handle, LAZY));
        return address;
    });
}

int read_and_close(CUdeviceptr remote)
{
    return neighbour().run([=] {
        int byte = byte_at(remote);

        EXPECT_OK(cuIpcCloseMemHandle(remote));
        return byte;
    });
}

CUdeviceptr alloc_filled(size_t size, int byte)
{
    CUdeviceptr address = alloc_plain(size);

    fill(address, byte, KIB);
    return address;
}

TEST(Legacy, OpeningTwiceGivesOneCountedAddress)
{
    CUdeviceptr address = alloc_filled(4 * MIB, 1);
    CUdeviceptr remote  = open_there(handle_of(address));

    EXPECT_EQ(open_there(handle_of(address)), remote);
    neighbour().run([=] {
        EXPECT_EQ(attributes_of(remote).context, use_device());
        EXPECT_EQ(attributes_of(remote).legacy_capable, 0);
    });
    EXPECT_EQ(read_and_close(remote), 1);
    EXPECT_EQ(read_and_close(remote), 1);
    neighbour().run([=] { EXPECT_EQ(attributes_of(remote).type, 0U); });
    EXPECT_OK(cuMemFree(address));
}

TEST(Legacy, OwnHandleDoesNotOpen)
{
    CUdeviceptr address = alloc_plain(4 * MIB);
    CUdeviceptr opened;

    EXPECT_ERROR(cuIpcOpenMemHandle(&opened, handle_of(address), LAZY),
                 INVALID_CONTEXT);
    EXPECT_OK(cuMemFree(address));
}

TEST(Legacy, SmallAllocationsShareABlockButOpenSeparately)
{
    CUdeviceptr first         = alloc_filled(4 * KIB, 1);
    CUdeviceptr second        = alloc_filled(4 * KIB, 2);
    CUdeviceptr remote_first  = open_there(handle_of(first));
    CUdeviceptr remote_second = open_there(handle_of(second));

    EXPECT_EQ(first / CHUNK, second / CHUNK);
    EXPECT_EQ(read_and_close(remote_first), 1);
    EXPECT_EQ(read_and_close(remote_second), 2);
    EXPECT_OK(cuMemFree(first));
    EXPECT_OK(cuMemFree(second));
}

TEST(Legacy, NewHandleOpensBesideAStaleMapping)
{
    CUdeviceptr old_address = alloc_filled(4 * MIB, 1);
    CUdeviceptr stale       = open_there(handle_of(old_address));

    EXPECT_OK(cuMemFree(old_address));
    CUdeviceptr address = alloc_filled(4 * MIB, 2);
    EXPECT_EQ(address, old_address);
    EXPECT_EQ(read_and_close(open_there(handle_of(address))), 2);
    EXPECT_EQ(read_and_close(stale), 1);
    EXPECT_OK(cuMemFree(address));
}

TEST(Legacy, StaleHandleOpensTheNextAllocation)
{
    CUdeviceptr old_address = alloc_filled(4 * MIB, 1);
    CUipcMemHandle stale    = handle_of(old_address);

    EXPECT_OK(cuMemFree(old_address));
    CUdeviceptr address = alloc_filled(4 * MIB, 2);
    handle_of(address);
    EXPECT_EQ(read_and_close(open_there(stale)), 2);
    EXPECT_OK(cuMemFree(address));
}

TEST(Legacy, HandleOfFreedMemoryDoesNotOpen)
{
    CUdeviceptr address   = alloc_plain(4 * MIB);
    CUipcMemHandle handle = handle_of(address);

    EXPECT_OK(cuMemFree(address));
    neighbour().run([=] {
        CUdeviceptr opened;

        EXPECT_ERROR(cuIpcOpenMemHandle(&opened, handle, LAZY), INVALID_VALUE);
    });
}

TEST(Legacy, OpenedHandlePinsTheMemory)
{
    neighbour();
    size_t before       = free_memory();
    CUdeviceptr address = alloc_filled(LARGE, 3);
    CUdeviceptr remote  = open_there(handle_of(address));

    EXPECT_OK(cuMemFree(address));
    EXPECT_TRUE(in_use_since(before, LARGE));
    EXPECT_EQ(read_and_close(remote), 3);
    EXPECT_TRUE(in_use_since(before, 0));
}

} // namespace
