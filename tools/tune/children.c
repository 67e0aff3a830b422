#include "tools/tune/children.h"

#include "compiler/scope.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHORE_PROCESSOR_SECONDS = 120 };

static void detach(pid_t parent) {
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(1);
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    (void)signal(SIGSEGV, SIG_DFL);
    (void)signal(SIGBUS, SIG_DFL);
    const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (nowhere >= 0) {
        (void)dup2(nowhere, STDOUT_FILENO);
        close(nowhere);
    }
}

Child child_start(Context *context, void (*body)(int socket, void *data), void *data) {
    (void)signal(SIGCHLD, SIG_DFL); /* were it ignored, no child would have a status */
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
        context_fail(context, NOWHERE, "cannot start a process: %s", strerror(errno));
    const pid_t parent = getpid(), process = fork();
    const int error = errno;
    close(sockets[process != 0]);
    if (process == 0) {
        detach(parent);
        body(sockets[1], data);
        _exit(0);
    }
    if (process < 0) {
        close(sockets[0]);
        context_fail(context, NOWHERE, "cannot start a process: %s", strerror(error));
    }
    return (Child){process, sockets[0]};
}

int child_stop(Child *child) {
    int status = 0;
    if (child->process) {
        kill(child->process, SIGKILL);
        close(child->socket);
        while (waitpid(child->process, &status, 0) < 0 && errno == EINTR)
            continue;
    }
    child->process = 0;
    return status;
}

const char *child_ending(Context *context, int status) {
    return WIFSIGNALED(status) ? context_format(context, "%s", strsignal(WTERMSIG(status)))
                               : context_format(context, "exit status %d", WEXITSTATUS(status));
}

typedef struct {
    const Chores *chores;
    int index;
    Child child;
    Message reply;
} Chore;

static void work(Context *context, void *data) {
    Chore *chore = data;
    chore->reply = chore->chores->work(context, chore->chores->data, chore->index);
}

static void do_chore(int socket, void *data) {
    Chore *chore = data;
    (void)setrlimit(RLIMIT_CPU, &(struct rlimit){CHORE_PROCESSOR_SECONDS, CHORE_PROCESSOR_SECONDS + 1});
    Context *context = context_create();
    if (!context || !context_protect(context, work, chore))
        chore->reply = channel_failure(context ? context_error(context) : "error: out of memory");
    (void)channel_send(socket, &chore->reply);
}

static void collect(Context *context, void *data) {
    Chore *chore = data;
    const bool has_replied = channel_receive(context, chore->child.socket, &chore->reply, INFINITY) == CHANNEL_OK;
    const int status = child_stop(&chore->child);
    if (!has_replied)
        chore->reply =
            channel_failure(context_format(context, "error: the compiler ends: %s", child_ending(context, status)));
    chore->chores->collect(chore->chores->data, chore->index, &chore->reply);
}

static void stop_chore(void *chore) {
    (void)child_stop(&((Chore *)chore)->child);
}

static void run_chores(Context *context, void *data) {
    const Chores *chores = data;
    const int places = MIN(chores->at_once, chores->count);
    Chore *running = NEW_ARRAY(context, Chore, places);
    struct pollfd *polled = NEW_ARRAY(context, struct pollfd, places);
    for (int i = 0; i < places; i++)
        context_defer(context, stop_chore, &running[i]);
    for (int started = 0, done = 0; done < chores->count;) {
        for (int i = 0; i < places; i++) {
            if (!running[i].child.process && started < chores->count) {
                running[i] = (Chore){chores, .index = started++};
                running[i].child = child_start(context, do_chore, &running[i]);
            }
            polled[i] = (struct pollfd){running[i].child.process ? running[i].child.socket : -1, POLLIN, 0};
        }
        (void)poll(polled, (nfds_t)places, -1);
        for (int i = 0; i < places; i++)
            if (polled[i].revents) {
                scope_run(context, collect, &running[i]);
                done++;
            }
    }
}

void children_run(Context *context, const Chores *chores) {
    scope_run(context, run_chores, (void *)chores);
}
