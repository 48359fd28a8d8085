/* SPDX-License-Identifier: BSD-3-Clause */

/* The application's threads, and the module's own. */

#include "harness/connection.h"
#include "harness/usage.h"

#include <array>
#include <csignal>
#include <fstream>
#include <thread>

namespace {

constexpr unsigned THREADS = 4;
constexpr size_t PART      = 256 * KiB;

struct Target {
    Memory memory;
    Blob key;
};

using Targets = std::array<Target, std::size(COMMON_KINDS)>;

/* Each thread puts and gets back its own part of every target. */
void exchange(Node &worker, Endpoint endpoint, const Targets &targets,
              unsigned thread, unsigned rounds)
{
    Memory out = worker.map(allocate(COMMON_KINDS[thread % 4], PART));
    Memory in  = worker.map(allocate(COMMON_KINDS[(thread + 1) % 4], PART));

    for (unsigned round = 0; round < rounds; ++round) {
        const Target &target = targets[(round + thread) % targets.size()];
        CUdeviceptr part     = target.memory.address + (thread * PART);
        std::string bytes    = pattern((round * THREADS) + thread, PART);

        upload(out, bytes);
        CHECK_OK(worker.transfer(Op::PUT, endpoint, out, part, target.key));
        CHECK_OK(worker.transfer(Op::GET, endpoint, in, part, target.key));
        CHECK(download(in) == bytes);
    }
    for (const Memory &memory : {out, in}) {
        worker.unmap(memory);
        deallocate(memory);
    }
}

/* `make_node` gives each thread its worker, or null to share the first one. */
void expect_concurrent(Level level, Node *(*make_node)(), const Env &env = {})
{
    Pair pair(level, env);
    Blob address    = pair.owner.address();
    unsigned rounds = std::max(4U, scaled(40));
    Targets targets = {};
    Meter meter{&pair.initiator};

    for (size_t i = 0; i < targets.size(); ++i) {
        Memory memory = pair.owner.create(COMMON_KINDS[i], THREADS * PART);

        targets[i] = {memory, pair.owner.pack(memory)};
    }
    pair.initiator.call([=, shared = pair.endpoint] {
        run_threads(THREADS, [&](unsigned thread) {
            use_device(0);
            std::unique_ptr<Node> own(make_node());
            if (!own) {
                exchange(node(), shared, targets, thread, rounds);
                return;
            }

            Endpoint endpoint = own->connect(address);
            exchange(*own, endpoint, targets, thread, rounds);
            own->disconnect(endpoint);
        });
    });
    EXPECT_EQ(meter["bytes.*"], 2 * PART * THREADS * rounds);
}

Node *new_uct_node()
{
    return new UctNode;
}

/* The status files of the module's threads. */
std::vector<std::string> module_threads()
{
    std::vector<std::string> files;

    for (const std::string &id : list_directory("/proc/self/task")) {
        std::string name;

        std::ifstream("/proc/self/task/" + id + "/comm") >> name;
        if ((name == "cuda_pool_agent") || (name == "cuda_pool_reap") ||
            (name == "cuda_pool_relay")) {
            files.push_back("/proc/self/task/" + id + "/status");
        }
    }
    return files;
}

} // namespace

TEST(Thread, ShareOneWorker)
{
    expect_concurrent(Level::UCP, []() -> Node * { return nullptr; });
}

TEST(Thread, HaveAWorkerEach)
{
    expect_concurrent(Level::UCP, []() -> Node * {
        return new UcpNode(UCP_ERR_HANDLING_MODE_NONE, &ucp());
    });
}

TEST(Thread, HaveAUcpContextEach)
{
    expect_concurrent(Level::UCP, []() -> Node * {
        return new UcpNode(UCP_ERR_HANDLING_MODE_NONE);
    });
}

TEST(Thread, EvictEachOthersImports)
{
    expect_concurrent(Level::UCT, new_uct_node,
                      {"UCX_CUDA_POOL_CACHE_MAX_REGIONS=1"});
}

TEST(Thread, OpenAndCloseTheTransportAtOnce)
{
    Peer peer(Level::UCT);

    peer.call([] { close_nodes(); });
    Usage before = usage_of(peer);
    peer.call([rounds = scaled(30)] {
        run_threads(THREADS, [&](unsigned) {
            use_device(0);
            Memory memory = allocate(Kind::VMM, CHUNK);

            for (unsigned i = 0; i < rounds; ++i) {
                UctNode worker;
                Memory mapped = worker.map(memory);

                worker.pack(mapped);
                worker.unmap(mapped);
            }
            deallocate(memory);
        });
    });
    EXPECT_TRUE(within(1, [&] {
        Usage after = usage_of(peer);

        return (after.threads <= before.threads) &&
               (after.descriptors <= before.descriptors);
    }));
}

TEST(Thread, OfTheModuleBlockSignalsAndEndWithIt)
{
    Peer owner(Level::UCT);
    Peer initiator(Level::UCT);
    Connection connection(initiator, owner);

    connection.expect_put_and_get(Kind::DEFAULT_POOL, MiB, RELAYED);
    owner.call([] {
        CHECK(module_threads().size() >= 3);
        for (const std::string &status : module_threads()) {
            uint64_t blocked = read_status(status, "SigBlk", 16);

            for (int signal : {SIGINT, SIGTERM, SIGHUP, SIGCHLD, SIGALRM,
                               SIGUSR1, SIGPIPE, SIGRTMIN + 1}) {
                CHECK((blocked & (1UL << (signal - 1))) != 0);
            }
        }
        close_nodes();
        CHECK(within(1, [] { return module_threads().empty(); }));
    });
}

TEST(Thread, OfTheModuleSleepWhileNothingIsShared)
{
    Pair pair(Level::UCT);

    pair.owner.create(Kind::VMM, MiB);
    for (Peer *peer : {&pair.initiator, &pair.owner}) {
        peer->start([] {
            auto wakeups = [] {
                uint64_t count = 0;

                for (const std::string &status : module_threads()) {
                    count +=
                            read_status(status, "voluntary_ctxt_switches", 10) +
                            read_status(status, "nonvoluntary_ctxt_switches",
                                        10);
                }
                return count;
            };

            pause_for(0.3);
            uint64_t before = wakeups();
            pause_for(0.6);
            CHECK((before > 0) && (wakeups() == before));
        });
    }
}

TEST(Thread, OfTheOwnerStandInForItsRelayThreadWhileWorkersComeAndGo)
{
    static std::atomic<bool> is_over;
    static std::vector<std::thread> pollers;
    Pair pair(Level::UCT);
    Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, KiB);
    Memory remote = pair.owner.create(Kind::DEFAULT_POOL, local.size);

    pair.owner.call([] {
        for (int i = 0; i < 2; ++i) {
            pollers.emplace_back([] {
                use_device(0);
                while (!is_over) {
                    UctNode worker;

                    for (int poll = 0; poll < 5000; ++poll) {
                        worker.progress();
                    }
                }
            });
        }
    });
    for (unsigned round = 0; round < std::max(20U, scaled(100)); ++round) {
        pair.expect_put_and_get(local, remote, "relay_host");
        pause_for(0.001);
    }
    pair.owner.call([] {
        is_over = true;
        for (std::thread &poller : pollers) {
            poller.join();
        }
    });
}

TEST(Thread, LeaveAStreamCaptureIntact)
{
    Pair pair(Level::UCT);
    std::vector<std::pair<Memory, Memory>> buffers;

    for (Kind kind : COMMON_KINDS) {
        buffers.emplace_back(pair.initiator.allocate(kind, 5 * MiB),
                             pair.owner.allocate(kind, 5 * MiB));
        pair.owner.fill(buffers.back().second, static_cast<unsigned>(kind));
    }

    Meter meter{&pair.initiator};
    auto begin                             = [] { return begin_capture(); };
    std::pair<Peer *, CUstream> captures[] = {
            {&pair.initiator, pair.initiator.call(begin)},
            {&pair.owner, pair.owner.call(begin)}};
    for (const auto &[local, remote] : buffers) {
        Memory here  = pair.initiator.map(local);
        Memory there = pair.owner.map(remote);
        Blob key     = pair.owner.pack(there);

        EXPECT_EQ(pair.transfer(Op::GET, here, there, key), UCS_OK);
        EXPECT_EQ(pair.transfer(Op::PUT, here.slice(0, 8), there.slice(0, 8),
                                key),
                  UCS_OK);
        pair.owner.call([=] { uct().invalidate(there); });
        pair.initiator.unmap(here);
    }
    pause_for(0.3);

    for (const auto &[peer, stream] : captures) {
        peer->call([stream = stream] { end_capture(stream); });
    }
    for (const auto &[local, remote] : buffers) {
        EXPECT_TRUE(
                pair.initiator.holds(local, static_cast<unsigned>(local.kind)));
    }
    EXPECT_EQ(meter["bytes.*"], buffers.size() * (5 * MiB + 8));
}
