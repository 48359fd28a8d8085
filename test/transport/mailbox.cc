/* SPDX-License-Identifier: BSD-3-Clause */

/* Lone requests to an owner, and their replies, pass through shared memory. */

#include "harness/client.h"
#include "harness/connection.h"

#include <fcntl.h>
#include <fstream>
#include <sched.h>
#include <sys/mman.h>
#include <thread>

namespace {

/* The layout that other releases rely on. */
struct Mailbox {
    enum : uint32_t {
        CLOSED  = 0,
        OPEN    = 1,
        KNOCKED = 2,
        ASLEEP  = 3,
        HERE    = 1
    };

    std::atomic<uint32_t> door;
    std::atomic<uint32_t> reply;
    uint64_t size;
    char packet[(20 * KiB) - 16];
    std::atomic<uint32_t> is_cancelled;
    std::atomic<uint32_t> is_copying;
};

struct Owner : Peer {
    Owner()
        : Peer(Level::UCT), memory(create(Kind::DEFAULT_POOL, MiB)),
          key(parse(pack(memory)))
    {
        fill(memory, 1);
    }

    Memory memory;
    Key key;
};

/* Has a mailbox, and writes to it by hand. */
class MailClient : public Client {
public:
    /* Leaves `mail` for an owner that has gone to sleep, and sends no WAKE. */
    MailClient(const Key &key, const std::string &mail, uint64_t mail_size)
        : MailClient(key)
    {
        resize(sizeof(Mailbox));
        offer(F_SEAL_SHRINK);
        CHECK(is_served());
        CHECK(within(5, [this] { return m_mailbox->door == Mailbox::ASLEEP; }));
        memcpy(m_mailbox->packet, mail.data(), mail.size());
        m_mailbox->size = mail_size;
        m_mailbox->door = Mailbox::KNOCKED;
    }

    /* The same, with a get. */
    MailClient(const Key &key, uint64_t length)
        : MailClient(key, inline_get(key.ticket, length),
                     inline_get(key.ticket, length).size())
    {
    }

    /* Its file is empty, and not yet offered. */
    explicit MailClient(const Key &key)
        : Client(key), m_ticket(key.ticket),
          m_fd(memfd_create("mailbox", MFD_CLOEXEC | MFD_ALLOW_SEALING)),
          m_mailbox(static_cast<Mailbox *>(mmap(nullptr, sizeof(Mailbox),
                                                PROT_READ | PROT_WRITE,
                                                MAP_SHARED, m_fd, 0)))
    {
        CHECK(m_mailbox != MAP_FAILED);
    }

    ~MailClient()
    {
        munmap(m_mailbox, sizeof(Mailbox));
        close(m_fd);
    }

    void resize(size_t size) const
    {
        CHECK(ftruncate(m_fd, size) == 0);
    }

    void offer(int seals)
    {
        CHECK(fcntl(m_fd, F_ADD_SEALS, seals) == 0);
        greet(UCT_CUDA_POOL_MSG_RELAY_HELLO, m_fd);
    }

    bool is_served() const
    {
        return ask(inline_get(m_ticket, 8)) == pattern(1, 8);
    }

    const MailClient &wake() const
    {
        CHECK(post(bytes_of(make_header(UCT_CUDA_POOL_MSG_WAKE))));
        return *this;
    }

    bool is_answered() const
    {
        return m_mailbox->reply == Mailbox::HERE;
    }

    std::string answer() const
    {
        CHECK(within(5, [this] { return is_answered(); }));
        return {m_mailbox->packet + sizeof(uct_cuda_pool_header_t),
                m_mailbox->size - sizeof(uct_cuda_pool_header_t)};
    }

private:
    uct_cuda_pool_ticket_t m_ticket;
    int m_fd;
    Mailbox *m_mailbox;
};

/* Inside an initiator with one relay connection. */
Mailbox &own_mailbox()
{
    std::ifstream maps("/proc/self/maps");

    for (std::string line; std::getline(maps, line);) {
        if (line.find("cuda_pool_mailbox") != std::string::npos) {
            return *reinterpret_cast<Mailbox *>(std::stoull(line, nullptr, 16));
        }
    }
    fail("no mailbox is mapped");
}

void bind_all_threads()
{
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    for (const std::string &thread : list_directory("/proc/self/task")) {
        CHECK(sched_setaffinity(std::stoi(thread), sizeof(cpus), &cpus) == 0);
    }
}

/* Inside an initiator: notes whether the owner ever polls its mailbox. */
class DoorWatch {
public:
    DoorWatch()
        : m_thread([this] {
              for (const Mailbox &mailbox = own_mailbox(); !m_is_over;) {
                  m_was_open |= (mailbox.door == Mailbox::OPEN);
              }
          })
    {
    }

    bool end()
    {
        m_is_over = true;
        m_thread.join();
        return m_was_open;
    }

private:
    std::atomic<bool> m_is_over = false;
    bool m_was_open             = false;
    std::thread m_thread;
};

void poll_for_a_while()
{
    for (int i = 0; i < 2000; ++i) {
        node().progress();
    }
}

void poll_in_a_capture()
{
    CUstream stream = begin_capture();

    poll_for_a_while();
    end_capture(stream);
}

/* One get has set up the mailbox, and then its owner was stopped. */
struct StoppedOwner : Pair {
    StoppedOwner()
        : Pair(Level::UCT), local(initiator.create(Kind::DEFAULT_POOL, 8)),
          remote(owner.create(Kind::DEFAULT_POOL, MiB)),
          packed(owner.pack(remote)), key(unpack(packed))
    {
        expect_get();
        owner.suspend();
    }

    void expect_get()
    {
        expect(Op::GET, local, remote.slice(0, 8), packed, "relay_host");
    }

    Memory local;
    Memory remote;
    Blob packed;
    RemoteKey key;
};

} // namespace

TEST(TransferMailbox, CarriesSmallOperationsThatFollowEachOther)
{
    Pair pair(Level::UCT, {CUDA_SIM_ENV_DELAY_US "=0"});
    Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, MiB);
    Memory remote = pair.owner.create(Kind::DEFAULT_POOL, MiB);
    RemoteKey key = pair.unpack(pair.owner.pack(remote));
    /*
     * Lengths up to twice what the mailbox takes. Every third op has company.
     */
    auto move_all = [&](Op op) {
        CHECK_OK(pair.initiator.call([=, ep = pair.endpoint] {
            for (size_t at = 0, i = 0; at < local.size; ++i) {
                size_t length =
                        std::min(local.size - at, (size_t{1} << (i % 16)) + i);

                node().post(op, ep, local.slice(at, length),
                            remote.address + at, key);
                at += length;
                while ((i % 3 != 0) &&
                       (Outstanding::of_this_thread().count > 0)) {
                    node().progress();
                }
            }
            return node().wait();
        }));
    };

    for_each(OPS, [&](Op op) {
        bool put      = op == Op::PUT;
        unsigned seed = fresh_seed();
        Meter meter{&pair.initiator};

        (put ? pair.initiator : pair.owner).fill(put ? local : remote, seed);
        move_all(op);
        EXPECT_TRUE((put ? pair.owner : pair.initiator)
                            .holds(put ? remote : local, seed));
        meter.expect_carried(Kind::DEFAULT_POOL, "relay_host", local.size);
    });
    pair.release(key);
}

/* The test opens the door and answers in the owner's place. */
TEST(TransferMailbox, InitiatorAsksAndIsAnsweredThere)
{
    StoppedOwner pair;

    pair.initiator.call([ep = pair.endpoint, local = pair.local,
                         remote = pair.remote, key = pair.key] {
        Mailbox &mailbox = own_mailbox();
        std::string reply =
                bytes_of(make_header(UCT_CUDA_POOL_MSG_COPIED)) + pattern(0, 8);
        uct_cuda_pool_header_t asked = {};

        mailbox.door = Mailbox::OPEN;
        node().post(Op::GET, ep, local, remote.address, key);
        memcpy(&asked, mailbox.packet, sizeof(asked));
        CHECK(mailbox.door.exchange(Mailbox::CLOSED) == Mailbox::KNOCKED);
        CHECK((asked.type == UCT_CUDA_POOL_MSG_COPY) &&
              (asked.ticket.address == remote.address));
        /* Nothing would wake it. */
        CHECK(uct_iface_event_arm(uct().iface, UCT_EVENT_SEND_COMP) ==
              UCS_ERR_BUSY);

        memcpy(mailbox.packet, reply.data(), reply.size());
        mailbox.size  = reply.size();
        mailbox.reply = Mailbox::HERE;
        CHECK_OK(node().wait());
    });
    pair.owner.resume();

    EXPECT_TRUE(pair.initiator.holds(pair.local, 0));
    pair.expect_get();
    pair.release(pair.key);
}

TEST(Guard, InitiatorTakesNoReplyOfTheWrongSizeOrType)
{
    for (auto [type, status] :
         {std::pair{UCT_CUDA_POOL_MSG_COPIED, UCS_ERR_MESSAGE_TRUNCATED},
          std::pair{UCT_CUDA_POOL_MSG_ANSWER, UCS_ERR_UNSUPPORTED}}) {
        StoppedOwner pair;
        std::string before = pair.initiator.read(pair.local);

        pair.initiator.expect_errors();
        pair.initiator.call([] { own_mailbox().door = Mailbox::OPEN; });
        pair.post(Op::GET, pair.local, pair.remote, pair.key);
        EXPECT_EQ(pair.initiator.call([reply = make_header(type)] {
            Mailbox &mailbox = own_mailbox();

            memcpy(mailbox.packet, &reply, sizeof(reply));
            mailbox.door  = Mailbox::CLOSED;
            mailbox.size  = sizeof(reply);
            mailbox.reply = Mailbox::HERE;
            return node().wait();
        }),
                  status);
        pair.owner.resume();
        EXPECT_TRUE(pair.initiator.read(pair.local) == before);
        pair.release(pair.key);
    }
}

TEST(TransferMailbox, InitiatorSeesTheOwnerDieBeforeItAnswers)
{
    StoppedOwner pair;

    pair.initiator.expect_errors();
    pair.initiator.call([] { own_mailbox().door = Mailbox::OPEN; });
    pair.post(Op::GET, pair.local, pair.remote, pair.key);
    pair.owner.kill();
    EXPECT_EQ(pair.initiator.call([] { return node().wait(); }),
              UCS_ERR_CONNECTION_RESET);
    pair.release(pair.key);
}

TEST(TransferMailbox, InitiatorWakesAnOwnerThatSleeps)
{
    StoppedOwner pair;

    pair.owner.resume();
    pair.owner.fill(pair.remote, 1);
    pair.initiator.call([] {
        CHECK(within(5, [] { return own_mailbox().door == Mailbox::ASLEEP; }));
    });
    pair.owner.suspend();
    pair.post(Op::GET, pair.local, pair.remote, pair.key);
    EXPECT_EQ(pair.initiator.call([] { return own_mailbox().door.load(); }),
              Mailbox::KNOCKED);
    pair.owner.resume();
    EXPECT_EQ(pair.flush(), UCS_OK);
    EXPECT_TRUE(pair.initiator.holds(pair.local, 1));
    pair.release(pair.key);
}

TEST(TransferMailbox, OwnerAnswersThereWhatFits)
{
    Owner owner;

    EXPECT_TRUE(MailClient(owner.key, 16 * KiB).wake().answer() ==
                pattern(1, 16 * KiB));

    /* This reply comes by the socket, before that of the request after it. */
    EXPECT_TRUE(MailClient(owner.key, 64 * KiB)
                        .wake()
                        .ask(inline_get(owner.key.ticket, 8)) ==
                pattern(1, 64 * KiB));
}

TEST(TransferMailbox, AnyWorkerThatPollsAnswersForTheSleepingThread)
{
    Owner owner;
    Client without_mailbox(owner.key);
    auto expect_answers_after = [&](void (*poll)()) {
        MailClient first(owner.key, 8);
        MailClient second(owner.key, 16);

        EXPECT_FALSE(within(0.05, [&] {
            return first.is_answered() || second.is_answered();
        }));
        EXPECT_TRUE(within(5, [&] {
            owner.call([=] { poll(); });
            return first.is_answered() && second.is_answered();
        }));
        EXPECT_TRUE(first.answer() == pattern(1, 8));
        EXPECT_TRUE(second.answer() == pattern(1, 16));
    };

    CHECK(without_mailbox.relay_hello()
                  .ask(inline_get(owner.key.ticket, 8))
                  .has_value());
    /* As under UCP, in a process that only is a target. */
    owner.call([] {
        uct_iface_progress_disable(uct().iface,
                                   UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    });
    expect_answers_after(poll_for_a_while);
    expect_answers_after([] { std::thread(poll_for_a_while).join(); });
    expect_answers_after(poll_in_a_capture);
    owner.call([] { open_node(Level::UCT); });
    expect_answers_after([] { node(1).progress(); });
}

TEST(TransferMailbox, ThreadFinishesWhatAWorkerHasBegun)
{
    need_simulator("hold a copy");
    Owner owner;
    MailClient client(owner.key, 8);

    owner.hold_copies();
    CHECK(within(5, [&] {
        owner.call([] { node().progress(); });
        return owner.work_in_flight() > 0;
    }));
    EXPECT_FALSE(client.is_answered());
    owner.release_copies();
    EXPECT_TRUE(client.answer() == pattern(1, 8));
}

TEST(TransferMailbox, OwnerWithOneCpuDoesNotPollAfterAMessage)
{
    need_ucx(19);
    Pair pair(Level::UCP_PEER_MODE, {"UCX_RNDV_THRESH=0"});
    Memory local     = pair.initiator.create(Kind::DEFAULT_POOL, KiB);
    Memory remote    = pair.owner.create(Kind::DEFAULT_POOL, local.size);
    auto polls_after = [&](const std::function<void()> &transfer) {
        static std::optional<DoorWatch> watch;

        pair.initiator.call([] { watch.emplace(); });
        transfer();
        return pair.initiator.call([] { return watch->end(); });
    };
    auto send = [&] { pair.expect_message(Api::TAG, remote, local, RELAYED); };
    auto get  = [&] {
        pair.expect(Op::GET, local, remote, pair.owner.pack(remote), RELAYED);
    };

    pair.owner.call([] { bind_all_threads(); });
    send();
    for (int i = 0; i < 10; ++i) {
        EXPECT_FALSE(polls_after(send));
    }
    EXPECT_TRUE(within(5, [&] { return polls_after(get); }));
}

TEST(Guard, OwnerHangsUpOnMalformedMail)
{
    Owner owner;
    std::string request = inline_get(owner.key.ticket, 8);

    EXPECT_TRUE(MailClient(owner.key, request, request.size()).is_served());
    for_each({uint64_t{0}, request.size() - 1, sizeof(Mailbox), UINT64_MAX},
             [&](uint64_t size) {
                 EXPECT_FALSE(MailClient(owner.key, request, size).is_served());
             });
}

TEST(Guard, OwnerLeavesAMailboxAloneThatIsShortOrCouldShrink)
{
    Owner owner;
    MailClient unsealed(owner.key);
    MailClient empty(owner.key);

    unsealed.resize(sizeof(Mailbox));
    unsealed.offer(0);
    empty.offer(F_SEAL_SHRINK);
    EXPECT_TRUE(unsealed.is_served());
    unsealed.resize(0);
    for (int i = 0; i < 2; ++i) {
        EXPECT_TRUE(unsealed.is_served());
        EXPECT_TRUE(empty.is_served());
    }
}
