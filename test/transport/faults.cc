/* SPDX-License-Identifier: BSD-3-Clause */

/* Each call that the module makes fails in turn. */

#include "harness/connection.h"
#include "harness/usage.h"

#include <fnmatch.h>

namespace {

struct Fault {
    const char *family;
    int error;
    const char *text; /* how a message names the error */
};

constexpr Fault DRIVER_FAULT = {CUDA_SIM_ANY_DRIVER_CALL,
                                CUDA_ERROR_OUT_OF_MEMORY,
                                "CUDA_ERROR_OUT_OF_MEMORY"};
constexpr Fault SYSTEM_FAULT = {CUDA_SIM_ANY_SYSTEM_CALL, ENOMEM, "memory"};

bool opens(Peer &peer)
{
    return peer.call([] {
        try {
            open_node(Level::UCT);
            return true;
        } catch (const std::runtime_error &) {
            return false;
        }
    });
}

/* Returns whether the bytes moved. If it says so, they must be right. */
bool try_transfers(Peer &initiator, Peer &owner, const Memory &local,
                   const Memory &remote)
{
    Blob address      = owner.address();
    Endpoint endpoint = initiator.call([=]() -> Endpoint {
        try {
            return node().connect(address);
        } catch (const std::runtime_error &) {
            return nullptr;
        }
    });
    if (endpoint == nullptr) {
        return false;
    }

    /* Registering and packing must never fail. */
    Memory here  = initiator.map(local);
    Memory there = owner.map(remote);
    Blob key     = owner.pack(there);
    bool moved   = true;

    for (Op op : OPS) {
        bool put      = op == Op::PUT;
        unsigned seed = fresh_seed();

        (put ? initiator : owner).fill(put ? here : there, seed);
        moved = moved && (initiator.call([=] {
                    return node().transfer(op, endpoint, here, there.address,
                                           key);
                }) == UCS_OK);
        EXPECT_TRUE(!moved ||
                    (put ? owner : initiator).holds(put ? there : here, seed));
    }

    initiator.call([=] { node().disconnect(endpoint); });
    initiator.unmap(here);
    owner.unmap(there);
    return moved;
}

/* The transport's whole life, from opening to closing. */
bool try_life(Peer &initiator, Peer &owner, Kind kind)
{
    Memory local  = initiator.allocate(kind, 2 * CHUNK);
    Memory remote = owner.allocate(kind, 2 * CHUNK);
    bool moved =
            opens(initiator) && opens(owner) &&
            try_transfers(initiator, owner, local.slice(CHUNK - KiB, 64 * KiB),
                          remote.slice(CHUNK - KiB, 64 * KiB));

    initiator.call([] { close_nodes(); });
    owner.call([] { close_nodes(); });
    initiator.deallocate(local);
    owner.deallocate(remote);
    return moved;
}

class Sweep {
public:
    Sweep(const Fault &fault, bool in_owner)
        : m_fault(fault), m_initiator(Level::NONE, environment()),
          m_owner(Level::NONE, environment()),
          m_victim(in_owner ? m_owner : m_initiator)
    {
        for (Peer *peer : {&m_initiator, &m_owner}) {
            peer->expect_errors();
            peer->call([] { use_device(0); });
        }
    }

    void run(Kind kind)
    {
        uint64_t nth = 1;

        ASSERT_TRUE(try_life(m_initiator, m_owner, kind));
        for (bool more = true; more; ++nth) {
            more = false;
            run_case("failing call " + std::to_string(nth),
                     [&] { more = survives(kind, nth); });
        }
        EXPECT_GT(nth, 10U);
        m_victim.call([] { sim().clear_failures(); });
    }

private:
    static Env environment()
    {
        return need_imex() + Env{"UCX_CUDA_POOL_RELAY_MIN_SIZE=0",
                                 "UCX_CUDA_POOL_TIMEOUT=300ms"};
    }

    /* Returns false once the life has fewer than `nth` calls. */
    bool survives(Kind kind, uint64_t nth)
    {

        Usage before = usage_of(m_victim);
        Meter meter{&m_initiator};

        m_victim.call([nth, fault = m_fault] {
            sim().clear_failures();
            sim().fail(fault.family, CUDA_SIM_MODULE, nth, CUDA_SIM_ONCE,
                       fault.error);
        });
        size_t output_start = m_victim.output().size();
        bool moved          = try_life(m_initiator, m_owner, kind);
        std::string function =
                m_victim.call([] { return std::string(sim().last_failure()); });

        /* The cause of a fallback is logged only the first time. */
        SCOPED_TRACE(function);
        EXPECT_TRUE(moved || (meter["fallback.@(no_socket|*_failed)"] > 0) ||
                    (m_victim.output().find(m_fault.text, output_start) !=
                     std::string::npos))
                << "no message names the cause";
        Usage after = {};
        within(0.3, [&] {
            after = usage_of(m_victim);
            return after.threads <= before.threads;
        });
        EXPECT_LE(after.threads, before.threads);
        EXPECT_LE(after.descriptors, before.descriptors);
        if (!gives_back(function)) {
            EXPECT_LE(after.driver_objects, before.driver_objects);
        }
        return !function.empty();
    }

    /* Nothing stands in for a release, or for entering its context first. */
    static bool gives_back(const std::string &function)
    {
        return fnmatch("cu*@(Free|Unmap|Release|Close|Destroy|Unload|CtxGetId|"
                       "Current|CaptureMode)*",
                       function.c_str(), FNM_EXTMATCH) == 0;
    }

    Fault m_fault;
    Peer m_initiator;
    Peer m_owner;
    Peer &m_victim;
};

void sweep(const Fault &fault, bool in_owner)
{
    need_simulator("fail calls");
    for_each({Kind::PLAIN, Kind::POOL, Kind::VMM, Kind::DEFAULT_POOL,
              Kind::FABRIC_VMM},
             [&](Kind kind) { Sweep(fault, in_owner).run(kind); });
}

} // namespace

TEST(Fault, InEachDriverCallOfTheInitiator)
{
    sweep(DRIVER_FAULT, false);
}

TEST(Fault, InEachDriverCallOfTheOwner)
{
    sweep(DRIVER_FAULT, true);
}

TEST(Fault, InEachSystemCallOfTheInitiator)
{
    sweep(SYSTEM_FAULT, false);
}

TEST(Fault, InEachSystemCallOfTheOwner)
{
    sweep(SYSTEM_FAULT, true);
}
