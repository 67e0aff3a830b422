/* Which earlier events a thread is sure to come after: happens-before, kept in vector clocks.
 *
 * Whatever touches memory is an agent: a thread, or an engine that works for threads. A clock has a time for each agent
 * of the cluster, and knows that agent's events from before that time. Threads that have met share one clock, which
 * never changes, so a barrier costs one pass over a clock and not one for each thread. */
#ifndef TILEC_IR_INTERP_ORDER_H
#define TILEC_IR_INTERP_ORDER_H

#include "base/containers.h"

typedef uint32_t Time;

typedef enum {
    AGENT_THREAD,
    AGENT_COPIES,  /* a thread's `copy_start`s */
    AGENT_STORES,  /* a thread's box stores */
    AGENT_CREW,    /* a crew's products */
    AGENT_SIGNAL,  /* a signal's phases, and the box loads that count on it */
    AGENT_PEERS,   /* the `peer_write`s that count on a signal */
    AGENT_BARRIER, /* the meetings at one name */
    AGENT_KINDS,
    OWN_AGENTS = AGENT_CREW,
} AgentKind;

/* Each way of synchronising passes on only some kinds of knowledge. */
typedef enum {
    TOPIC_ORDER,     /* that an event is over, so that the shared memory that it read may change */
    TOPIC_SHARED,    /* writes to shared memory */
    TOPIC_PUBLISHED, /* those of them that products and box stores see */
    TOPIC_DEVICE,    /* accesses to device memory */
    TOPIC_COUNT,
} Topic;

/* Sets of topics are bits. Agents are numbered so that AGENT_GROUP consecutive ones are of one kind. */
enum {
    ONLY_ORDER = 1 << TOPIC_ORDER,
    ALL_TOPICS = (1 << TOPIC_COUNT) - 1,
    WITHOUT_DEVICE = ALL_TOPICS & ~(1 << TOPIC_DEVICE),
    AGENT_GROUP = 64,
};

typedef struct Clock {
    uint64_t serial; /* of its contents; 0 while it is spare */
    int users;
    uint64_t gathered_into;            /* the serial of the clock that last took it in */
    uint64_t joined_with, join_serial; /* its latest join, which stands while `join` has that serial */
    struct Clock *join, *next_spare;
    Time times[];
} Clock;

/* What a thread knows on one topic. What it knows of its own agents is kept apart, so that the clock stays shared. */
typedef struct {
    Clock *clock;
    Time own[OWN_AGENTS];
} View;

typedef struct {
    int number;  /* of the thread, in its cluster */
    Time ticked; /* when it last told anyone its time */
    View views[TOPIC_COUNT];
} Knowledge;

/* What those who have arrived somewhere know together. It is empty when zeroed, and must not grow once acquired. */
typedef struct {
    Clock *clocks[TOPIC_COUNT];
} Gathering;

typedef struct {
    Context *context;
    int first_agents[AGENT_KINDS + 1];
    Time now;
    uint64_t serials;
    Clock *spare, *starts[TOPIC_COUNT];
} Order;

Order order_create(Context *context, const int agent_counts[AGENT_KINDS]);
/* Makes the thread know only its own past. */
void order_forget(Order *order, Knowledge *thread);
/* A time that is after all events so far. The thread's later events are not before it. */
Time order_tick(Order *order, Knowledge *thread);

/* Adds what the thread knows on these topics. */
void order_release(Order *order, Knowledge *thread, unsigned topics, Gathering *gathering);
/* Adds an agent's events from before the time. */
void order_note(Order *order, Gathering *gathering, unsigned topics, int agent, Time time);
void order_acquire(Order *order, Knowledge *thread, const Gathering *gathering);
/* The same, and quicker, for a thread that has released all that it knows on the gathering's topics into it. */
void order_adopt(Order *order, Knowledge *thread, const Gathering *gathering);
/* Keeps only what the thread knows too, apart from its own agents. An empty gathering takes all that. */
void order_intersect(Order *order, const Knowledge *thread, Gathering *gathering);
void order_clear(Order *order, Gathering *gathering);
/* Lets products and box stores see the writes that the thread sees. */
void order_publish(Order *order, Knowledge *thread);

static inline int order_agent(const Order *order, AgentKind kind, int number) {
    return order->first_agents[kind] + number;
}

/* The time before which the gathering knows the agent's events to be over. */
static inline Time order_gathered(const Gathering *gathering, int agent) {
    const Clock *clock = gathering->clocks[TOPIC_ORDER];
    return clock ? clock->times[agent] : 0;
}

/* The same for a thread, and an agent that is not its own. */
static inline Time order_known(const Knowledge *thread, int agent) {
    return thread->views[TOPIC_ORDER].clock->times[agent];
}

#endif
