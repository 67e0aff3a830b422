/* Messages between the tuner and its children, which are one program: a head, and some bytes. */
#ifndef TILEC_TOOLS_TUNE_CHANNEL_H
#define TILEC_TOOLS_TUNE_CHANNEL_H

#include "compiler/files.h"

typedef enum {
    /* Each request has one reply. The worker's first reply, unasked, is JSON about its device. */
    MESSAGE_BEGIN,     /* number: a call, whose data replaces the last one's */
    MESSAGE_ADD,       /* number: a new slot; bytes: its bundle. The reply is JSON: what the call would do. */
    MESSAGE_REMOVE,    /* number: a slot, as in the rest */
    MESSAGE_LOAD,      /* bytes: the slots, as ints */
    MESSAGE_REFERENCE, /* runs it, and keeps its outcome */
    MESSAGE_CHECK,     /* amount: 1 if it is thorough */
    MESSAGE_TIME,      /* amount: for how long; in the reply, the time of a run */
    MESSAGE_DONE,
    MESSAGE_FAILED, /* bytes: the error */
} MessageKind;

typedef struct {
    MessageKind kind;
    int number;
    double amount;
    Bytes bytes; /* when received, in the context and followed by a zero byte */
} Message;

typedef enum { CHANNEL_OK, CHANNEL_CLOSED, CHANNEL_LATE } ChannelStatus;

Message channel_failure(const char *error);

ChannelStatus channel_send(int socket, const Message *message);
/* Waits at most so many seconds for the message to begin, which may be infinitely many. */
ChannelStatus channel_receive(Context *context, int socket, Message *message, double seconds);

#endif
