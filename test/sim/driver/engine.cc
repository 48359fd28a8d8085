/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Runs what is posted to streams: device work on one thread, and host functions
 * on another, so that one that blocks holds back only its stream.
 */

#include "../host/calls.h"
#include "entry.h"

#include <algorithm>
#include <csignal>
#include <cstring>

using namespace sim;

namespace {

constexpr uint64_t NEVER      = UINT64_MAX;
constexpr uint64_t NS_PER_SEC = 1000000000;

struct Worker {
    bool runs_host_functions;
    pthread_cond_t wakeup;
    pthread_t thread;
    bool running;
};

Worker device_worker    = {false, PTHREAD_COND_INITIALIZER, {}, false};
Worker host_worker      = {true, PTHREAD_COND_INITIALIZER, {}, false};
pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
/* While somebody waits, work is not delayed. */
unsigned waiters;

Worker &worker_for(const Work &work)
{
    return (work.kind == Work::HOST) ? host_worker : device_worker;
}

void wake_workers()
{
    for (const auto &stream : driver().busy) {
        pthread_cond_signal(&worker_for(stream->queue.front()).wakeup);
    }
}

/* A stream whose next work may start, or else null and when to look again. */
std::shared_ptr<Stream> pick_stream(const Worker &worker, uint64_t *due_ns)
{
    uint64_t now = now_ns();

    *due_ns = NEVER;
    for (const auto &stream : driver().busy) {
        const Work &work = stream->queue.front();
        if ((&worker_for(work) != &worker) || work.held ||
            !reached(work.after)) {
            continue;
        }

        if ((waiters > 0) || (work.due_ns <= now)) {
            return stream;
        }
        *due_ns = std::min(*due_ns, work.due_ns);
    }

    return nullptr;
}

void run_next(Worker &worker, const std::shared_ptr<Stream> &stream)
{
    const Work &work = stream->queue.front();

    if (work.run && ((work.kind != Work::DEVICE) ||
                     (stream->context->sticky == CUDA_SUCCESS))) {
        worker.running = true;
        work.run();
        worker.running = false;
    }

    stream->queue.pop_front();
    ++stream->done;

    /* Streams take turns. */
    driver().busy.remove(stream);
    if (!stream->queue.empty()) {
        driver().busy.push_back(stream);
    }

    wake_workers();
    pthread_cond_broadcast(&progress);
}

void *serve(void *argument)
{
    Worker &worker = *static_cast<Worker *>(argument);
    Locked locked(driver_mutex);
    uint64_t due_ns;

    this_thread().runs_host_functions = worker.runs_host_functions;
    while (driver().phase == Phase::RUNNING) {
        if (auto stream = pick_stream(worker, &due_ns)) {
            run_next(worker, stream);
        } else if (due_ns == NEVER) {
            pthread_cond_wait(&worker.wakeup, &driver_mutex);
        } else {
            timespec due = {time_t(due_ns / NS_PER_SEC),
                            long(due_ns % NS_PER_SEC)};
            pthread_cond_clockwait(&worker.wakeup, &driver_mutex,
                                   CLOCK_MONOTONIC, &due);
        }
    }

    return nullptr;
}

bool is_blocking(const Stream &stream)
{
    return (stream.flags & CU_STREAM_NON_BLOCKING) == 0;
}

Point last_point(Stream &stream)
{
    return {stream.shared_from_this(), stream.posted};
}

/* The null stream and the blocking streams of a context wait for each other. */
std::vector<Point> implicit_dependencies(const Stream &stream)
{
    const Stream *null_stream = stream.context->null_stream.get();
    std::vector<Point> points;

    for (const auto &other : driver().busy) {
        if ((other.get() != &stream) && (other->context == stream.context) &&
            ((other.get() == null_stream) || (&stream == null_stream)) &&
            is_blocking(*other) && is_blocking(stream)) {
            points.push_back(last_point(*other));
        }
    }

    return points;
}

bool is_held()
{
    return std::any_of(driver().holds.begin(), driver().holds.end(),
                       [](const std::string &pattern) {
                           return library_matches(this_thread().library,
                                                  pattern);
                       });
}

} // namespace

void sim::engine_start()
{
    sigset_t all;
    sigset_t previous;

    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (Worker *worker : {&device_worker, &host_worker}) {
        int error = pthread_create(&worker->thread, nullptr, serve, worker);
        if (error != 0) {
            die("cannot start a thread: %s", strerror(error));
        }
        pthread_setname_np(worker->thread, "cuda-sim");
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

void sim::engine_stop()
{
    pthread_cond_broadcast(&progress);
    for (Worker *worker : {&device_worker, &host_worker}) {
        pthread_cond_signal(&worker->wakeup);
        /* A host function may never return. */
        if (worker->runs_host_functions && worker->running) {
            pthread_detach(worker->thread);
        } else {
            Unlocked unlocked(driver_mutex);
            pthread_join(worker->thread, nullptr);
        }
    }
}

void sim::engine_release_holds()
{
    driver().holds.clear();
    for (const auto &stream : driver().busy) {
        for (Work &work : stream->queue) {
            work.held = false;
        }
    }

    wake_workers();
}

uint64_t sim::now_ns()
{
    timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_SEC + now.tv_nsec;
}

CUresult sim::post(Stream &stream, Work work)
{
    if (stream.capture && (work.kind != Work::BOOKKEEPING)) {
        SIM_REQUIRE(!stream.capture->invalidated, STREAM_CAPTURE_INVALIDATED);
        stream.capture->work.push_back(std::move(work));
        return CUDA_SUCCESS;
    }

    SIM_TRY(capture_forbid(stream));
    for (Point &point : implicit_dependencies(stream)) {
        work.after.push_back(std::move(point));
    }

    if (work.kind != Work::BOOKKEEPING) {
        work.held   = is_held();
        work.due_ns = now_ns() + driver().machine.delay_us * 1000;
    } else if (stream.queue.empty() && reached(work.after)) {
        if (work.run) {
            work.run();
        }
        return CUDA_SUCCESS;
    }

    if (stream.queue.empty()) {
        driver().busy.push_back(stream.shared_from_this());
        pthread_cond_signal(&worker_for(work).wakeup);
    }

    stream.queue.push_back(std::move(work));
    ++stream.posted;
    return CUDA_SUCCESS;
}

std::vector<Point> sim::end_of(Stream &stream)
{
    std::vector<Point> points = implicit_dependencies(stream);

    points.push_back(last_point(stream));
    return points;
}

bool sim::reached(const std::vector<Point> &points)
{
    return std::all_of(points.begin(), points.end(), [](const Point &point) {
        return point.stream->done >= point.position;
    });
}

CUresult sim::wait_for(const std::vector<Point> &points)
{
    ++waiters;
    while (!reached(points) && (driver().phase == Phase::RUNNING)) {
        wake_workers();
        pthread_cond_wait(&progress, &driver_mutex);
    }
    --waiters;

    SIM_REQUIRE(driver().phase == Phase::RUNNING, DEINITIALIZED);
    return CUDA_SUCCESS;
}

CUresult sim::wait_for_context(const Context &context)
{
    std::vector<Point> points;

    for (const auto &stream : driver().busy) {
        if (stream->context == &context) {
            points.push_back(last_point(*stream));
        }
    }

    return wait_for(points);
}
