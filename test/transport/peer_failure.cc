/* SPDX-License-Identifier: BSD-3-Clause */

/* Peers that die or stop. */

#include "harness/connection.h"

namespace {

const char *const SHORT_TIMEOUT = "UCX_CUDA_POOL_TIMEOUT=1s";

/* Room for the timeout, and for a loaded machine. */
constexpr double DEADLINE_SECONDS = 5;

bool handler_runs(Peer &peer)
{
    return peer.call([] {
        return within(DEADLINE_SECONDS, [] {
            node().progress();
            return node().failures > 0;
        });
    });
}

} // namespace

TEST(PeerFailure, KilledOwnerFailsItsEndpointOnly)
{
    Peer initiator(Level::UCT);
    Peer survivor(Level::UCT);
    Connection healthy(initiator, survivor);
    Memory local = initiator.create(Kind::PLAIN, 2 * MiB);

    initiator.expect_errors();
    for_each(COMMON_KINDS, [&](Kind kind) {
        Peer owner(Level::UCT);
        Connection doomed(initiator, owner);
        Memory remote = owner.create(kind, local.size);
        RemoteKey key = doomed.unpack(owner.pack(remote));

        doomed.expect_put_and_get(local, remote, ANY_PATH);
        owner.kill();
        EXPECT_TRUE(within(1, [&] {
            doomed.post(Op::GET, local.slice(0, 8), remote, key);
            return doomed.flush() != UCS_OK;
        }));
        EXPECT_TRUE(handler_runs(initiator));
        EXPECT_EQ(initiator.call([] { return node().failures.exchange(0); }),
                  1U);
        doomed.release(key);
        healthy.expect_put_and_get(kind, 2 * MiB, ANY_PATH);
    });
}

TEST(PeerFailure, CheckFindsADeadPeer)
{
    Pair pair(Level::UCT);
    auto check = [ep = pair.endpoint] {
        uct().post_check(ep);
        node().progress();
        return node().failures.load();
    };

    pair.initiator.expect_errors();
    EXPECT_EQ(pair.initiator.call(check), 0U);
    pair.owner.kill();
    EXPECT_TRUE(within(1, [&] { return pair.initiator.call(check) == 1; }));
}

TEST(PeerFailure, RelayedCopiesInFlightFailWhenTheOwnerDies)
{
    need_ucx(19);
    Pair pair(Level::UCP_PEER_MODE);
    Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, 4 * MiB);
    Memory remote = pair.owner.create(Kind::DEFAULT_POOL, local.size);
    RemoteKey key = pair.unpack(pair.owner.pack(remote));

    pair.initiator.expect_errors();
    pair.expect_put_and_get(local, remote, RELAYED);
    pair.owner.suspend();
    for (Op op : OPS) {
        pair.post(op, local, remote, key);
    }
    pair.owner.kill();

    double start = now();
    EXPECT_NE(pair.initiator.call([] { return node().wait(); }), UCS_OK);
    EXPECT_LT(now() - start, DEADLINE_SECONDS);
    EXPECT_TRUE(handler_runs(pair.initiator));
    pair.release(key);
}

TEST(PeerFailure, DirectCopiesInFlightEndWhenTheOwnerDies)
{
    need_simulator("hold a copy in flight");
    for_each(IMPORTABLE, [](Kind kind) {
        Pair pair(Level::UCT);
        Memory local  = pair.initiator.create(Kind::PLAIN, MiB);
        Memory remote = pair.owner.create(kind, local.size);
        RemoteKey key = pair.unpack(pair.owner.pack(remote));

        pair.initiator.expect_errors();
        pair.expect_put_and_get(local, remote, DIRECT);
        pair.owner.fill(remote, 0);
        pair.initiator.hold_copies();
        pair.post(Op::GET, local, remote, key);
        pair.owner.kill();
        pause_for(0.1);
        pair.initiator.release_copies();

        EXPECT_TRUE((pair.flush() != UCS_OK) || pair.initiator.holds(local, 0));
        pair.release(key);
    });
}

TEST(PeerFailure, OwnerOutlivesAKilledInitiator)
{
    Pair pair(Level::UCT);
    Peer survivor(Level::UCT);
    Connection healthy(survivor, pair.owner);
    Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, 16 * MiB);
    Memory remote = pair.owner.create(Kind::DEFAULT_POOL, local.size);
    Memory shared = pair.owner.create(Kind::VMM, MiB);

    pair.expect_put_and_get(local, remote, RELAYED);
    pair.expect_put_and_get(local.slice(0, MiB), shared, DIRECT);
    pair.post(Op::PUT, local, remote, pair.unpack(pair.owner.pack(remote)));
    pair.initiator.kill();

    /* Nobody is left to answer, and that must not take the timeout. */
    double start = now();
    pair.owner.call([=] { uct().invalidate(shared); });
    EXPECT_LT(now() - start, DEADLINE_SECONDS);
    healthy.expect_put_and_get(Kind::DEFAULT_POOL, 2 * MiB, RELAYED);
}

TEST(PeerFailure, StoppedOwnerGivesATimeout)
{
    /* One needs the owner for a descriptor, the other for the copy itself. */
    for_each({Kind::VMM, Kind::DEFAULT_POOL}, [](Kind kind) {
        Pair pair(Level::UCT, {SHORT_TIMEOUT}, {});
        Memory local  = pair.initiator.create(Kind::PLAIN, MiB);
        Memory mapped = pair.owner.create(Kind::POOL, MiB);
        Memory remote = pair.owner.create(kind, MiB);
        Blob key      = pair.owner.pack(remote);
        Blob old_key  = pair.owner.pack(mapped);

        pair.initiator.expect_errors();
        pair.owner.expect_errors();
        pair.expect_put_and_get(kind, MiB, ANY_PATH);
        pair.expect(Op::GET, local, mapped, old_key, DIRECT);
        pair.owner.suspend();
        EXPECT_EQ(pair.transfer(Op::GET, local, mapped, old_key), UCS_OK);

        double start = now();
        EXPECT_NE(pair.transfer(Op::GET, local, remote, key), UCS_OK);
        EXPECT_GE(now() - start, 0.9);
        EXPECT_LT(now() - start, DEADLINE_SECONDS);
        EXPECT_TRUE(handler_runs(pair.initiator));
        EXPECT_EQ(pair.initiator.call([] { return node().failure.load(); }),
                  UCS_ERR_ENDPOINT_TIMEOUT);

        /* The application may now reuse its buffer. */
        pair.initiator.fill(local, 0);
        pair.owner.resume();
        pause_for(0.3);
        EXPECT_TRUE(pair.initiator.holds(local, 0));

        Connection again(pair.initiator, pair.owner);
        again.expect_put_and_get(local, remote, ANY_PATH);
    });
}

TEST(PeerFailure, StoppedImporterDelaysInvalidationOnlyUntilTheTimeout)
{
    Pair pair(Level::UCT, {}, {SHORT_TIMEOUT});
    Memory remote = pair.owner.create(Kind::VMM, MiB);

    pair.owner.expect_errors();
    pair.expect_put_and_get(pair.initiator.create(Kind::PLAIN, MiB), remote,
                            DIRECT);
    pair.initiator.suspend();

    double start = now();
    pair.owner.call([=] { uct().invalidate(remote); });
    EXPECT_LT(now() - start, DEADLINE_SECONDS);
    pair.initiator.resume();
}
