/* SPDX-License-Identifier: BSD-3-Clause */

/* Small requests to an owner, whose copies to and from the host go together. */

#include "harness/client.h"
#include "harness/connection.h"

namespace {

constexpr size_t COUNT = 40;

/* Like a stream of messages: each operation has a key, and so a request. */
struct SmallRequests : Pair {
    explicit SmallRequests(size_t each, const Env &env = {})
        : Pair(Level::UCT, env), size(each),
          local(initiator.create(Kind::DEFAULT_POOL, COUNT * size)),
          remote(owner.create(Kind::DEFAULT_POOL, MiB + local.size))
    {
        initiator.fill(local, 1);
        owner.fill(remote, 2);
    }

    /* Block i is moved by `op_of(i)`; the last few are those of `end`. */
    ucs_status_t move(Op (*op_of)(size_t), const Memory &end = {})
    {
        return initiator.call([op_of, end, ep = endpoint, here = local,
                               there = remote, length = size,
                               packed = owner.pack(remote)] {
            size_t first_of_end = COUNT - (end.size / length);
            std::vector<RemoteKey> keys;

            for (size_t i = 0; i < COUNT; ++i) {
                keys.push_back(node().unpack(ep, packed));
                node().post(
                        op_of(i), ep,
                        (i < first_of_end) ?
                                here.slice(i * length, length) :
                                end.slice((i - first_of_end) * length, length),
                        there.address + (i * length), keys.back());
            }

            ucs_status_t status = node().flush(ep);
            for (const RemoteKey &key : keys) {
                node().release(key);
            }
            return status;
        });
    }

    size_t size;
    Memory local;
    Memory remote;
};

uint64_t driver_copies(Peer &peer)
{
    return peer.calls("cuMemcpyAsync") + peer.calls("cuMemcpy2DAsync");
}

Op get(size_t)
{
    return Op::GET;
}

Op mixed(size_t index)
{
    return (index % 14 < 9) ? Op::GET : Op::PUT;
}

} // namespace

TEST(TransferPayload, MovesPutsAndGetsThatComeTogether)
{
    /* The larger ones fill the stage several times. */
    for_each({size_t{1}, size_t{6001}}, [](size_t size) {
        SmallRequests small(size);
        std::string expected = pattern(1, small.local.size);
        std::string theirs   = pattern(2, small.local.size);
        Meter meter{&small.initiator};

        for (size_t i = 0; i < COUNT; ++i) {
            if (mixed(i) == Op::GET) {
                expected.replace(i * size, size, theirs, i * size, size);
            }
        }
        CHECK_OK(small.move(mixed));
        EXPECT_TRUE(small.initiator.read(small.local) == expected);
        EXPECT_TRUE(small.owner.read(small.remote.slice(0, small.local.size)) ==
                    expected);
        meter.expect_carried(Kind::DEFAULT_POOL, "relay_host",
                             small.local.size);
    });
}

TEST(TransferPayload, LandsManyRepliesWithOneLaunch)
{
    need_simulator("count calls");
    SmallRequests small(100);

    CHECK_OK(small.move(get));
    EXPECT_TRUE(small.initiator.holds(small.local, 2));
    EXPECT_LE(small.initiator.calls("cuLaunchKernel") +
                      driver_copies(small.initiator),
              COUNT / 4);
    /* A kernel there would cost a shared GPU a context switch. */
    EXPECT_EQ(small.owner.calls("cuLaunchKernel"), 0U);
    EXPECT_EQ(small.owner.calls("cuMemcpyAsync"), COUNT);
}

TEST(TransferPayload, LandsWithTheDriverWhereTheKernelCannot)
{
    need_simulator("count and fail calls");
    auto expect_by_driver = [](SmallRequests &small) {
        CHECK_OK(small.move(get));
        EXPECT_TRUE(small.initiator.holds(small.local, 2));
        EXPECT_EQ(driver_copies(small.initiator), COUNT);
    };

    for_each({"UCX_CUDA_POOL_KERNEL=n", "UCX_CUDA_POOL_KERNEL_MIN_BATCH=41",
              "UCX_CUDA_POOL_KERNEL_MAX_SIZE=99"},
             [&](const char *setting) {
                 SmallRequests small(100, {setting});

                 expect_by_driver(small);
             });
    for_each({"cuMemHostAlloc", "cuLaunchKernel"}, [&](const char *function) {
        SmallRequests small(100);

        small.initiator.fail_call(function, CUDA_SIM_FOREVER,
                                  CUDA_ERROR_OUT_OF_MEMORY);
        expect_by_driver(small);
    });
}

TEST(TransferPayload, LeavesManagedMemoryToTheDriver)
{
    SmallRequests small(100);
    Memory managed = small.initiator.create(Kind::MANAGED, 12 * small.size);
    Meter meter{&small.initiator};

    CHECK_OK(small.move(get, managed));
    EXPECT_TRUE(small.initiator.read(managed) ==
                pattern(2, small.local.size)
                        .substr(small.local.size - managed.size));
    meter.expect_carried(Kind::DEFAULT_POOL, "relay_host", small.local.size);
    if (simulated()) {
        EXPECT_GE(driver_copies(small.initiator), 12U);
    }
}

TEST(TransferPayload, LandsOnTwoGpus)
{
    SmallRequests small(100, need_gpus(2));
    Memory other =
            small.initiator.create(Kind::DEFAULT_POOL, 12 * small.size, 1);
    Meter meter{&small.initiator};

    CHECK_OK(small.move(get, other));
    EXPECT_TRUE(small.initiator.read(
                        small.local.slice(0, small.local.size - other.size)) +
                        small.initiator.read(other) ==
                pattern(2, small.local.size));
    meter.expect_carried(Kind::DEFAULT_POOL, RELAYED, small.local.size);
    /* The host is for processes that take turns on one GPU. */
    EXPECT_EQ(meter["bytes.pool.relay_bounce"], other.size);
}

TEST(TransferPayload, FailsOnlyTheRequestWhoseCopyIsRefused)
{
    need_simulator("fail a call");
    SmallRequests small(100,
                        {"UCX_CUDA_POOL_KERNEL=n",
                         CUDA_SIM_ENV_FAIL "=cuMemcpy2DAsync:5:" +
                                 std::to_string(CUDA_ERROR_INVALID_VALUE)});
    std::string expected = pattern(2, small.local.size);
    Meter meter{&small.initiator};

    small.initiator.expect_errors();
    expected.replace(400, 100, pattern(1, small.local.size), 400, 100);
    EXPECT_EQ(small.move(get), UCS_ERR_IO_ERROR);
    EXPECT_TRUE(small.initiator.read(small.local) == expected);
    meter.expect_carried(Kind::DEFAULT_POOL, "relay_host",
                         small.local.size - 100);
}

TEST(TransferPayload, MovesMoreTinyBlocksThanOneListHolds)
{
    Pair pair(Level::UCT, {"UCX_CUDA_POOL_BOUNCE_MAX_SIZE=0"});
    Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, MiB);
    Memory remote = pair.owner.create(Kind::DEFAULT_POOL, MiB);
    Layout layout = [] {
        std::vector<Block> blocks;

        for (size_t i = 0; i < size_t{3} * UCT_CUDA_POOL_MAX_MOVES; ++i) {
            blocks.push_back({i * 5, i * 7, 3});
        }
        return blocks;
    };

    for (Op op : OPS) {
        pair.expect_scattered(op, local, remote, layout, "relay_host");
    }
}

/* The module sends fewer at a time, but another release may not. */
TEST(TransferPayload, OwnerAnswersAWholeRoundOfRequests)
{
    need_simulator("keep the owner busy");
    constexpr size_t ROUND = 64;
    Peer owner(Level::UCT);
    Memory memory = owner.create(Kind::DEFAULT_POOL, MiB);
    Key key       = parse(owner.pack(memory));
    Client client(key);

    owner.fill(memory, 1);
    CHECK(client.relay_hello().ask(inline_get(key.ticket, 1)).has_value());
    owner.hold_copies();
    for (size_t size = 1; size <= ROUND; ++size) {
        CHECK(client.post(inline_get(key.ticket, size)));
    }
    owner.release_copies();
    for (size_t size = 1; size <= ROUND; ++size) {
        EXPECT_EQ(client.answer(), pattern(1, size));
    }
}

TEST(TransferPayload, EndsALoneCopyWithAFlagOrElseAnEvent)
{
    need_simulator("count driver calls");
    Pair pair(Level::UCT);
    Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, 8);
    Memory remote = pair.owner.create(Kind::DEFAULT_POOL, local.size);

    for (bool has_flags : {true, false}) {
        pair.owner.reset_calls();
        pair.expect(Op::GET, local, remote, pair.owner.pack(remote),
                    "relay_host");
        EXPECT_EQ(pair.owner.calls("cuEventRecord"), has_flags ? 0U : 1U);
        pair.owner.fail_call("cuStreamWriteValue64", CUDA_SIM_FOREVER,
                             CUDA_ERROR_NOT_SUPPORTED);
    }
}

TEST(TransferPayload, LandsAMessageInTwoRowsOnASharedGpu)
{
    Pair pair(Level::UCP_PEER_MODE, {"UCX_RNDV_THRESH=0"});

    for_each({size_t{1}, size_t{2}, size_t{3}, 2 * KiB, (4 * KiB) + 1},
             [&](size_t size) {
                 pair.expect_message(
                         Api::TAG,
                         pair.owner.allocate(Kind::DEFAULT_POOL, size),
                         pair.initiator.allocate(Kind::DEFAULT_POOL, size),
                         "relay_host");
             });

    /* Only a single byte cannot make two rows. */
    if (simulated()) {
        EXPECT_EQ(pair.initiator.calls("cuMemcpyAsync"), 1U);
    }
}
