/* SPDX-License-Identifier: BSD-3-Clause */

#include "process.h"

#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

#include <csignal>
#include <cstring>

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {

constexpr time_t DEADLINE_SECONDS = 30;

struct Request {
    void (*thunk)(const void *closure, void *result);
    alignas(16) char closure[1024];
};

struct Reply {
    alignas(16) char result[1024];
    char failures[8192];
};

/* To the ancestor: fork a process, or with a pid, kill and reap that one. */
struct Order {
    pid_t pid;
};

pid_t ancestor;
int ancestor_socket = -1;
/* In a Process: the descriptor that came with the request, or goes back. */
int passed_descriptor = -1;

union Control {
    cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

/* Sends `passed_descriptor` along, if set, and closes it. */
template <typename Message> bool send_message(int socket, Message message)
{
    iovec part      = {&message, sizeof(message)};
    Control control = {};
    msghdr header   = {nullptr, 0, &part, 1, nullptr, 0, 0};

    if (passed_descriptor >= 0) {
        control.header        = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        header.msg_control    = &control;
        header.msg_controllen = sizeof(control);
        memcpy(CMSG_DATA(&control.header), &passed_descriptor, sizeof(int));
    }

    bool sent = sendmsg(socket, &header, MSG_NOSIGNAL) == sizeof(message);
    if (passed_descriptor >= 0) {
        close(std::exchange(passed_descriptor, -1));
    }

    return sent;
}

template <typename Message> bool receive_message(int socket, Message *message)
{
    iovec part      = {message, sizeof(*message)};
    Control control = {};
    msghdr header   = {nullptr, 0, &part, 1, &control, sizeof(control), 0};

    if (TEMP_FAILURE_RETRY(recvmsg(socket, &header, 0)) != sizeof(*message)) {
        return false;
    }

    if (header.msg_controllen > 0) {
        memcpy(&passed_descriptor, CMSG_DATA(&control.header), sizeof(int));
    }

    return true;
}

/* Returns the parent's end of a socket, whose other end the child serves. */
int fork_server(void (*serve)(int socket), pid_t *pid)
{
    int ends[2];

    fflush(nullptr);
    if ((socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0) ||
        ((*pid = fork()) < 0)) {
        perror("cannot start a process");
        abort();
    }

    close(ends[*pid == 0 ? 0 : 1]);
    if (*pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        serve(ends[1]);
        _exit(0);
    }

    return ends[0];
}

void serve_requests(int socket)
{
    const rlimit no_core = {0, 0};
    Request request;

    setrlimit(RLIMIT_CORE, &no_core);
    while (receive_message(socket, &request)) {
        testing::TestPartResultArray results;
        std::ostringstream failures;
        Reply reply = {};

        {
            testing::ScopedFakeTestPartResultReporter reporter(
                    testing::ScopedFakeTestPartResultReporter::
                            INTERCEPT_ALL_THREADS,
                    &results);
            request.thunk(request.closure, reply.result);
        }

        for (int index = 0; index < results.size(); ++index) {
            failures << results.GetTestPartResult(index);
        }
        failures.str().copy(reply.failures, sizeof(reply.failures) - 1);
        send_message(socket, reply);
    }
}

void serve_orders(int socket)
{
    Order order;

    while (receive_message(socket, &order)) {
        int answer = 0;

        if (order.pid == 0) {
            passed_descriptor = fork_server(serve_requests, &answer);
        } else {
            kill(order.pid, SIGKILL);
            waitpid(order.pid, &answer, 0);
        }
        send_message(socket, answer);
    }
}

int ask_ancestor(Order order)
{
    int answer = 0;

    EXPECT_TRUE(send_message(ancestor_socket, order) &&
                receive_message(ancestor_socket, &answer));
    return answer;
}

} // namespace

void Process::start_ancestor()
{
    ancestor_socket = fork_server(serve_orders, &ancestor);
}

void Process::stop_ancestor()
{
    close(ancestor_socket);
    waitpid(ancestor, nullptr, 0);
}

Process::Process(const Environment &environment)
    : m_pid(ask_ancestor({0})), m_socket(std::exchange(passed_descriptor, -1))
{
    const timeval deadline = {DEADLINE_SECONDS, 0};

    setsockopt(m_socket, SOL_SOCKET, SO_RCVTIMEO, &deadline, sizeof(deadline));
    for (const auto &variable : environment) {
        std::array<char, 256> name{};
        std::array<char, 256> value{};

        variable.first.copy(name.data(), name.size() - 1);
        variable.second.copy(value.data(), value.size() - 1);
        run([=] { setenv(name.data(), value.data(), 1); });
    }
}

Process::~Process()
{
    kill();
}

int Process::give(int descriptor)
{
    passed_descriptor = descriptor;
    return run([] { return std::exchange(passed_descriptor, -1); });
}

int Process::take(int descriptor)
{
    run([=] { passed_descriptor = descriptor; });
    return std::exchange(passed_descriptor, -1);
}

pid_t Process::pid() const
{
    return m_pid;
}

bool Process::is_alive() const
{
    return m_pid != 0;
}

int Process::kill()
{
    if (is_alive()) {
        m_status = ask_ancestor({std::exchange(m_pid, 0)});
        close(std::exchange(m_socket, -1));
    }

    return m_status;
}

void Process::call(Thunk thunk, const void *closure, size_t closure_size,
                   void *result, size_t result_size, bool may_die)
{
    Request request = {thunk, {}};
    Reply reply;

    ASSERT_LE(closure_size, sizeof(request.closure));
    ASSERT_LE(result_size, sizeof(reply.result));
    memcpy(request.closure, closure, closure_size);
    if (!send_message(m_socket, request) ||
        !receive_message(m_socket, &reply)) {
        int status = kill();

        EXPECT_TRUE(may_die)
                << "the other process died or hung; wait status " << status;
        return;
    }

    if (result != nullptr) {
        memcpy(result, reply.result, result_size);
    }
    if (reply.failures[0] != '\0') {
        ADD_FAILURE() << "in another process:\n" << reply.failures;
    }
}
