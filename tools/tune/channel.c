#include "tools/tune/channel.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

Message channel_failure(const char *error) {
    return (Message){MESSAGE_FAILED, .bytes = {error, strlen(error)}};
}

static bool transfer(int socket, void *bytes, size_t length, bool sends) {
    for (size_t done = 0; done < length;) {
        char *at = (char *)bytes + done;
        const ssize_t moved =
            sends ? send(socket, at, length - done, MSG_NOSIGNAL) : recv(socket, at, length - done, 0);
        if (moved == 0 || (moved < 0 && errno != EINTR))
            return false;
        done += (size_t)MAX(moved, 0);
    }
    return true;
}

ChannelStatus channel_send(int socket, const Message *message) {
    const bool is_sent = transfer(socket, (void *)message, sizeof *message, true) &&
                         transfer(socket, (void *)message->bytes.bytes, message->bytes.length, true);
    return is_sent ? CHANNEL_OK : CHANNEL_CLOSED;
}

/* Time is counted in short waits, so that a tuner that is stopped and continued does not find its worker late. */
static bool becomes_readable(int socket, double seconds) {
    enum { WAIT_MILLISECONDS = 50 };
    for (int64_t waits = 0; (double)waits * WAIT_MILLISECONDS < seconds * 1000; waits++)
        if (poll(&(struct pollfd){socket, POLLIN, 0}, 1, isinf(seconds) ? -1 : WAIT_MILLISECONDS) > 0)
            return true;
    return false;
}

ChannelStatus channel_receive(Context *context, int socket, Message *message, double seconds) {
    if (!becomes_readable(socket, seconds))
        return CHANNEL_LATE;
    if (!transfer(socket, message, sizeof *message, false))
        return CHANNEL_CLOSED;
    void *bytes = context_allocate(context, message->bytes.length + 1, 1);
    message->bytes.bytes = bytes;
    return transfer(socket, bytes, message->bytes.length, false) ? CHANNEL_OK : CHANNEL_CLOSED;
}
