/* SPDX-License-Identifier: BSD-3-Clause */

/* How a burst is cut into launches, beside kernels and other threads. */

#include "harness/connection.h"

#include <poll.h>
#include <thread>

namespace {

constexpr size_t BLOCK = 16;
constexpr size_t COUNT = 4096;

/* Under MPS, where no copy takes a detour. */
struct Scatter : Pair {
    Scatter()
        : Pair(Level::UCT, {CUDA_SIM_ENV_MPS "=1", CUDA_SIM_ENV_DELAY_US "=0"}),
          local(initiator.create(Kind::PLAIN, COUNT * BLOCK)),
          remote(owner.create(Kind::VMM, local.size)),
          key(unpack(owner.pack(remote)))
    {
    }

    auto poster(size_t count) const
    {
        return [count, ep = endpoint, to = local, from = remote, with = key] {
            post_gets_backwards(ep, to.slice(0, count * BLOCK), from.address,
                                with, BLOCK);
        };
    }

    /* With `is_late`, the first launch waits until all have been posted. */
    uint64_t count_launches(bool is_late)
    {
        unsigned seed = fresh_seed();

        owner.fill(remote, seed);
        initiator.reset_calls();
        if (is_late) {
            initiator.hold_copies();
        }
        initiator.call([post = poster(COUNT)] {
            post();
            pause_for(1e-3);
            node().progress();
        });
        initiator.release_copies();
        CHECK_OK(flush());
        EXPECT_TRUE(initiator.holds(local, seed));
        return initiator.calls("cuLaunchKernel") +
               initiator.calls("cuMemcpyAsync");
    }

    void seem_busy()
    {
        expect(Op::GET, local, remote, key, DIRECT);
        /* That may already count as busy, and the others then use it up. */
        while (count_launches(true) == 1) {
        }
    }

    Memory local;
    Memory remote;
    RemoteKey key;
};

/*
 * Inside a peer: another thread arms just after `post`, and then sees the burst
 * to its end with no flush. Returns whether it was let sleep before any launch.
 */
bool lets_other_thread_sleep(const std::function<void()> &post)
{
    Outstanding &posted = Outstanding::of_this_thread();
    std::atomic<int> stage{0};
    bool could_sleep = false;
    pollfd event     = {-1, POLLIN, 0};

    CHECK_OK(uct_iface_event_fd_get(uct().iface, &event.fd));
    std::thread other([&] {
        auto arm = [] {
            return uct_iface_event_arm(uct().iface, UCT_EVENT_SEND_COMP);
        };

        for (stage = 1; stage != 2;) {
        }
        ucs_status_t status = arm();
        could_sleep         = (status == UCS_OK) &&
                      (sim().calls("cuLaunchKernel", CUDA_SIM_MODULE) <= 1) &&
                      (sim().calls("cuLaunchHostFunc", CUDA_SIM_MODULE) == 0);

        for (; posted.count > 0; status = arm()) {
            poll(&event, 1, (status == UCS_OK) ? -1 : 0);
            node().progress();
        }
    });

    while (stage != 1) {
    }
    post();
    stage = 2;
    other.join();
    return could_sleep;
}

} // namespace

TEST(TransferPacing, ABurstIsOneLaunchForAWhileAfterTheGpuWasBusy)
{
    need_simulator("keep the GPU busy");
    Scatter scatter;
    unsigned bursts = 0;

    scatter.seem_busy();
    while ((bursts < 20) && (scatter.count_launches(false) == 1)) {
        ++bursts;
    }
    EXPECT_GE(bursts, 1U);
    EXPECT_LT(bursts, 20U);
    scatter.release(scatter.key);
}

TEST(TransferPacing, ALoneCopyOnABusyGpuIsTheDriversAndEndsWithAFlag)
{
    need_simulator("keep the GPU busy");
    Scatter scatter;

    scatter.seem_busy();
    scatter.initiator.reset_calls();
    scatter.expect(Op::GET, scatter.local.slice(0, BLOCK),
                   scatter.remote.slice(0, BLOCK), scatter.key, "copy");
    EXPECT_EQ(scatter.initiator.calls("cuStreamWriteValue64"), 1U);
    EXPECT_EQ(scatter.initiator.calls("cuEventRecord"), 0U);
    scatter.release(scatter.key);
}

TEST(TransferPacing, ALargeCopyBehindAnotherIsTheDrivers)
{
    need_simulator("hold copies in flight");
    Pair pair(Level::UCT, {CUDA_SIM_ENV_MPS "=1"});
    Memory local  = pair.initiator.create(Kind::PLAIN, 6 * MiB);
    Memory remote = pair.owner.create(Kind::PLAIN, local.size);
    RemoteKey key = pair.unpack(pair.owner.pack(remote));

    pair.expect(Op::GET, local, remote, key, "copy");
    pair.owner.fill(remote, 0);
    Meter meter{&pair.initiator};

    pair.initiator.hold_copies();
    pair.post(Op::GET, local.slice(0, 3 * MiB), remote, key);
    pair.post(Op::GET, local.slice(3 * MiB, 3 * MiB),
              remote.slice(3 * MiB, 3 * MiB), key);
    pair.initiator.progress_for(0.005);
    pair.initiator.release_copies();
    CHECK_OK(pair.flush());
    EXPECT_TRUE(pair.initiator.holds(local, 0));
    EXPECT_EQ(meter["bytes.plain.kernel"], 3 * MiB);
    EXPECT_EQ(meter["bytes.plain.copy"], 3 * MiB);
    pair.release(key);
}

TEST(TransferPacing, PutAndGetShareLaunchesThatWouldHoldUpMessages)
{
    need_simulator("count driver calls");
    need_ucx(19);

    /* The UCT node packs its keys as UCP does for a message. */
    for_each({Level::UCP, Level::UCT}, [](Level level) {
        Pair pair(level, {ALWAYS_KERNEL});
        Memory local  = pair.initiator.create(Kind::PLAIN, 4 * MiB);
        Memory remote = pair.owner.create(Kind::PLAIN, local.size);
        RemoteKey key = pair.unpack(pair.owner.pack(remote));

        pair.expect(Op::GET, local, remote, key, "kernel");
        pair.initiator.reset_calls();
        CHECK_OK(pair.initiator.call([=, ep = pair.endpoint] {
            for (int i = 0; i < 10; ++i) {
                node().post(Op::GET, ep, local, remote.address, key);
            }
            return node().flush(ep);
        }));
        EXPECT_EQ(pair.initiator.calls("cuLaunchKernel"),
                  (level == Level::UCP) ? 2U : 3U);
        pair.release(key);
    });
}

/* A progress thread that is told "busy" spins on the lock that posts need. */
TEST(TransferPacing, AnotherThreadMaySleepDuringABurst)
{
    need_simulator("count driver calls");
    Scatter scatter;

    scatter.expect(Op::GET, scatter.local, scatter.remote, scatter.key, DIRECT);
    scatter.owner.fill(scatter.remote, 0);
    /* A thread that comes late finds that the burst is over. */
    EXPECT_TRUE(within(30, [&] {
        scatter.initiator.reset_calls();
        return scatter.initiator.call([post = scatter.poster(12)] {
            return lets_other_thread_sleep(post);
        });
    }));
    EXPECT_TRUE(scatter.initiator.holds(scatter.local.slice(0, 12 * BLOCK), 0));
    scatter.release(scatter.key);
}
