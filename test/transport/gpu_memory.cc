/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Memory goes back to the driver, and long runs stay flat. These read the whole
 * GPU's free memory, so on real hardware nothing else may run beside them.
 */

#include "harness/connection.h"
#include "harness/usage.h"

#include <csignal>
#include <unistd.h>

namespace {

constexpr size_t SIZE           = 64 * MiB;
constexpr double RETURN_SECONDS = 1;

const char *const EAGER = "UCX_CUDA_POOL_EAGER_UNMAP=y";

/* Maps all of `remote` in the initiator, and leaves the key unpacked. */
RemoteKey import_all(Connection &pair, const Memory &local,
                     const Memory &remote)
{
    Meter meter{&pair.initiator};
    RemoteKey key = pair.unpack(pair.owner.pack(remote));

    for (size_t offset = 0; offset < remote.size; offset += CHUNK) {
        pair.post(Op::GET, local, remote.slice(offset, local.size), key);
    }
    EXPECT_EQ(pair.flush(), UCS_OK);
    meter.expect_carried(remote.kind, DIRECT, remote.size / CHUNK * local.size);
    return key;
}

bool falls_to(Peer &observer, size_t bytes)
{
    return within(RETURN_SECONDS,
                  [&] { return gpu_memory_used(observer) <= bytes; });
}

/* Two peers that call no progress between transfers. */
struct SleepingPair : Pair {
    explicit SleepingPair(const Env &env)
        : Pair(Level::UCP, env), local(initiator.create(Kind::PLAIN, 64 * KiB))
    {
        expect_put_and_get(Kind::VMM, MiB, DIRECT);
    }

    /* What is still held of an imported buffer, a second after its free. */
    size_t held_after_free(Kind kind)
    {
        Memory remote = owner.create(kind, SIZE);
        RemoteKey key = import_all(*this, local, remote);
        size_t rest   = gpu_memory_used(owner) - SIZE;

        /* The registration and the unpacked key both stay. */
        initiator.fall_asleep();
        owner.fall_asleep();
        owner.deallocate(remote);
        size_t held =
                falls_to(owner, rest) ? 0 : (gpu_memory_used(owner) - rest);

        initiator.wake_up();
        owner.wake_up();
        release(key);
        owner.unmap(remote);
        return held;
    }

    Memory local;
};

void expect_returned_on_free(const Env &env)
{
    SleepingPair pair(env + Env{EAGER});

    EXPECT_EQ(pair.held_after_free(Kind::PLAIN), 0U);
    EXPECT_EQ(pair.held_after_free(Kind::VMM), 0U);
}

void expect_flat(Peer &peer, const Usage &before)
{
    Usage after = {};

    within(1, [&] {
        after = usage_of(peer);
        return (after.descriptors <= before.descriptors) &&
               (after.threads <= before.threads);
    });
    EXPECT_LE(after.descriptors, before.descriptors);
    EXPECT_LE(after.threads, before.threads);
    /* Sanitizers hold freed memory back, and find leaks themselves. */
    if (!sanitized()) {
        EXPECT_LE(after.heap, before.heap + 256 * KiB);
        EXPECT_LE(after.resident, before.resident + 4 * MiB);
        EXPECT_LE(after.address_space, before.address_space + 160 * MiB);
    }
}

/* Warms up, then requires that `rounds` more of `round` use nothing up. */
void expect_flat(Peer &first, Peer &second, unsigned rounds,
                 const std::function<void(unsigned)> &round)
{
    constexpr unsigned WARM_UP = 40;

    for (unsigned i = 0; i < WARM_UP; ++i) {
        round(i);
    }
    pause_for(0.3);

    Usage before[] = {usage_of(first), usage_of(second)};
    size_t gpu     = gpu_memory_used(first);
    for (unsigned i = 0; (i < rounds) && !testing::Test::HasFailure(); ++i) {
        round(WARM_UP + i);
    }
    EXPECT_TRUE(falls_to(first, gpu + 2 * MiB));
    expect_flat(first, before[0]);
    expect_flat(second, before[1]);
}

} // namespace

TEST(GpuMemory, ReturnsWithinASecondOfAFree)
{
    expect_returned_on_free({});
}

/* Closing a legacy handle waits for kernels, as that free does anyway. */
TEST(GpuMemory, PlainMemoryReturnsAtTheImportersOwnFree)
{
    SleepingPair pair({});
    Memory own  = pair.initiator.allocate(Kind::PLAIN, KiB);
    size_t rest = gpu_memory_used(pair.owner);

    EXPECT_EQ(pair.held_after_free(Kind::VMM), 0U);
    EXPECT_GT(pair.held_after_free(Kind::PLAIN), SIZE / 2);
    pair.initiator.deallocate(own);
    EXPECT_LT(gpu_memory_used(pair.owner), rest + (SIZE / 2));
}

/* On resuming, its free races the thread that reads the owner's notices. */
TEST(GpuMemory, PlainMemoryReturnsAtAFreeRightAfterTheOwners)
{
    SleepingPair pair({});

    for (int round = 0; round < 40; ++round) {
        Memory own    = pair.initiator.allocate(Kind::PLAIN, KiB);
        size_t rest   = gpu_memory_used(pair.owner);
        Memory remote = pair.owner.create(Kind::PLAIN, SIZE);

        pair.release(import_all(pair, pair.local, remote));
        pair.initiator.suspend();
        pair.owner.destroy(remote);
        pair.initiator.start([=] { deallocate(own); });
        pair.initiator.resume();
        pair.initiator.finish();
        ASSERT_LT(gpu_memory_used(pair.owner), rest + (SIZE / 2)) << round;
    }
}

TEST(GpuMemory, PlainMemoryReturnsWithTheLastEndpoint)
{
    Peer initiator(Level::UCT);
    Peer owner(Level::UCT);
    Memory local  = initiator.create(Kind::PLAIN, 64 * KiB);
    Memory remote = owner.create(Kind::PLAIN, SIZE);
    size_t used   = 0;

    {
        Connection connection(initiator, owner);

        connection.release(import_all(connection, local, remote));
        used = gpu_memory_used(owner);
        owner.destroy(remote);
    }
    EXPECT_TRUE(falls_to(owner, used - SIZE));
}

/* As an allocator does when it retries. */
TEST(GpuMemory, VmmIsBackWhenItsFreeReturns)
{
    Pair pair(Level::UCP, {CUDA_SIM_ENV_MEMORY "=160M"});
    Memory received = pair.initiator.allocate(Kind::VMM, 4 * MiB);
    size_t size     = pair.owner.call(
            [] { return free_gpu_memory() * 6 / 10 / CHUNK * CHUNK; });
    Memory large =
            pair.owner.call([=] { return allocate_whole(Kind::VMM, size); });

    for (int round = 0; round < 3; ++round) {
        pair.expect_message(Api::TAG, large.slice(0, received.size), received,
                            DIRECT);
        large = pair.owner.call([=] {
            deallocate(large);
            return allocate_whole(Kind::VMM, size);
        });
    }
}

TEST(GpuMemory, ReturnsWithoutUcxMemoryEvents)
{
    expect_returned_on_free({"UCX_MEM_EVENTS=n"});
}

/* cuda_ipc maps the first plain buffer whose key it sees, lane or no lane. */
TEST(GpuMemory, ReturnsAllButWhatCudaIpcPins)
{
    SleepingPair pair({"UCX_TLS=all", EAGER});

    printf("with cuda_ipc loaded, %zu of the first buffer's %zu MiB stay "
           "held\n",
           pair.held_after_free(Kind::PLAIN) / MiB, SIZE / MiB);
    EXPECT_EQ(pair.held_after_free(Kind::PLAIN), 0U);
    EXPECT_EQ(pair.held_after_free(Kind::VMM), 0U);
}

TEST(GpuMemory, ReturnsWithCudaIpcExcluded)
{
    expect_returned_on_free({"UCX_TLS=^cuda_ipc"});
}

TEST(GpuMemory, ReturnsWhenTheOwnerIsKilledEvenIfItsChildLives)
{
    Peer initiator(Level::UCT, {EAGER});
    Peer observer(Level::UCT);
    Memory local = initiator.create(Kind::PLAIN, 64 * KiB);

    Connection(initiator, observer).expect_put_and_get(Kind::VMM, MiB, DIRECT);
    size_t before = gpu_memory_used(observer);

    Peer owner(Level::UCT);
    Connection connection(initiator, owner);
    std::vector<RemoteKey> keys;
    for (Kind kind : IMPORTABLE) {
        keys.push_back(import_all(connection, local, owner.create(kind, SIZE)));
    }
    EXPECT_GE(gpu_memory_used(observer), before + (2 * SIZE));

    pid_t child = owner.call([] {
        pid_t pid = fork();

        if (pid == 0) {
            sleep(30);
            _exit(EXIT_SUCCESS);
        }
        return pid;
    });
    ASSERT_GT(child, 0);
    owner.kill();
    pause_for(RETURN_SECONDS);

    /*
     * The child's copies of the driver's descriptors hold the memory too. So
     * the importer is frozen, and must have let go by now, before the child
     * goes.
     */
    initiator.suspend();
    kill(child, SIGKILL);
    EXPECT_TRUE(within(5, [&] {
        return gpu_memory_used(observer) < before + (SIZE / 2);
    }));
    initiator.resume();
    for (const RemoteKey &key : keys) {
        connection.release(key);
    }
}

TEST(GpuMemory, ReturnsFromADestroyedPool)
{
    Pair pair(Level::UCT);
    Memory local  = pair.initiator.create(Kind::PLAIN, 64 * KiB);
    Memory remote = pair.owner.create(Kind::POOL, SIZE);

    pair.release(import_all(pair, local, remote));
    size_t before = gpu_memory_used(pair.owner);
    pair.owner.destroy(remote);
    pair.owner.call([] { destroy_pool(Kind::POOL); });

    /* An idle imported pool is kept for 5 s. */
    EXPECT_TRUE(within(5 + 2 * RETURN_SECONDS, [&] {
        return gpu_memory_used(pair.owner) <= before - SIZE;
    }));
}

TEST(GpuMemory, IdleProcessGainsLittle)
{
    auto measure = [](const Env &env) {
        Peer peer(Level::NONE, env + Env{"UCX_TLS"});

        peer.call([] { use_device(0); });
        Memory memory = peer.allocate(Kind::PLAIN, KiB);
        size_t gpu    = gpu_memory_used(peer);

        peer.call([] { open_node(Level::UCP); });
        peer.map(memory);
        return std::pair{gpu_memory_used(peer) - gpu, usage_of(peer).resident};
    };
    auto [stock_gpu, stock_host] = measure(without_module());
    auto [gpu, host]             = measure({});

    EXPECT_LE(gpu, stock_gpu + (4 * MiB));
    if (!sanitized()) {
        EXPECT_LE(host, stock_host + (8 * MiB));
    }
}

TEST(GpuMemory, StaysFlatOverRoundsOfAllocateSendFree)
{
    constexpr size_t MESSAGE = 64 * KiB;
    Pair pair(Level::UCP_PEER_MODE,
              {"UCX_RNDV_THRESH=16K", "UCX_RNDV_SCHEME=get_zcopy",
               "UCX_CUDA_POOL_RELAY_MIN_SIZE=0", ALWAYS_MAP});
    Connection back(pair.owner, pair.initiator);
    Memory received = pair.initiator.allocate(Kind::PLAIN, MESSAGE);
    Meter meter{&pair.initiator, &pair.owner};
    size_t sent = 0;

    expect_flat(pair.initiator, pair.owner, scaled(2000), [&](unsigned round) {
        pair.initiator.start([=] {
            ucp().post_receive(Api::TAG, nullptr, received);
            CHECK_OK(node().wait());
            CHECK(download(received) == pattern(round, MESSAGE));
        });
        pair.owner.call([=, ep = back.endpoint] {
            Memory memory = allocate(COMMON_KINDS[round % 4], CHUNK);

            upload(memory.slice(0, MESSAGE), pattern(round, MESSAGE));
            ucp().post_send(Api::TAG, ep, memory.slice(0, MESSAGE));
            CHECK_OK(node().wait());
            deallocate(memory);
        });
        pair.initiator.finish();
        sent += MESSAGE;
    });
    EXPECT_EQ(meter["bytes.*"], sent);
}

TEST(GpuMemory, StaysFlatOverRoundsOfConnectAndClose)
{
    Peer initiator(Level::UCT);
    Peer owner(Level::UCT);
    Memory local = initiator.allocate(Kind::PLAIN, 4 * KiB);
    std::vector<Memory> remotes;

    for (Kind kind : COMMON_KINDS) {
        remotes.push_back(owner.allocate(kind, CHUNK));
    }

    expect_flat(initiator, owner, scaled(1000), [&](unsigned round) {
        /* Now and then one side closes the whole transport too. */
        if (round % 5 == 0) {
            ((round % 10 == 0) ? owner : initiator).call([] {
                close_nodes();
                open_node(Level::UCT);
            });
        }

        Connection connection(initiator, owner);
        Memory here  = initiator.map(local);
        Memory there = owner.map(remotes[round % remotes.size()]);

        connection.expect(Op::GET, here, there.slice(0, here.size),
                          owner.pack(there), ANY_PATH);
        owner.unmap(there);
        initiator.unmap(here);
    });
}
