/* Finds races among the threads and engines of one cluster, whatever order they happen to run in.
 *
 * Each granule of memory has a history: a list of marks for its latest writes and the reads since. An access races with
 * a mark that its actor does not know (interp_order.h), unless both read, both are atomic, or the write leaves the
 * bytes as they were. An asynchronous access is marked as it starts, and becomes known only through its wait.
 * Neighbouring granules share one history until an access covers only some of them, so a wide access costs little more
 * than a narrow one. */
#include "ir/interp_machine.h"

#include <string.h>

typedef enum { USE_READ, USE_WRITE, USE_ATOMIC } Use;

/* Accesses by one step, from some of a group of agents. No agent has told its time between `time` and its access. */
typedef struct Mark {
    struct Mark *next;
    uint64_t agents; /* bits */
    uint32_t users;  /* of a history's first mark: its granules */
    Time time;
    uint32_t step;
    unsigned group : 24, kind : 4, use : 2;
    unsigned together : 1; /* one access by all of them, which the program order of one does not cover */
} Mark;

enum { PAGE_CELLS = 256, BUCKETS = 4096, CHUNK_MARKS = 1024 };

/* Of device memory, only the pages that this cluster has touched have histories. */
typedef struct Page {
    struct Page *next_in_bucket, *next_in_list;
    uint64_t number;
    Mark *cells[PAGE_CELLS];
} Page;

struct Shadow {
    int shifts[SPACE_COUNT]; /* from an address to its granule's number */
    Mark **shared;
    size_t block_cells;
    Page *buckets[BUCKETS], *used_pages, *spare_pages;
    VEC(Mark *) chunks;
    size_t marks_taken;
    Mark *spare_marks;
    Gathering common; /* of actor_together */
    Knowledge common_knowledge;
};

/* An access as it passes over consecutive granules that have one history. */
typedef struct {
    Machine *machine;
    const Actor *actor;
    const Access *access;
    Mark mark;
    uint64_t address; /* of the first of them */
    Mark **cells;
    uint32_t count;
} Pass;

void races_create(Machine *machine) {
    const bool *uses = machine->program.uses;
    if (machine->thread_count == 1 && !uses[OP_COPY_START] && !uses[OP_BOX_LOAD] && !uses[OP_BOX_STORE])
        return;
    Shadow *shadow = machine->shadow = NEW(machine->context, Shadow);
    for (Space space = 0; space < SPACE_COUNT; space++)
        shadow->shifts[space] = __builtin_ctz((unsigned)machine->program.granules[space]);
    shadow->block_cells = (size_t)machine->kernel->shared_bytes >> shadow->shifts[SPACE_SHARED];
    shadow->shared = NEW_ARRAY(machine->context, Mark *, shadow->block_cells * (size_t)machine->block_count + 1);
}

void races_start(Machine *machine) {
    Shadow *shadow = machine->shadow;
    if (!shadow)
        return;
    while (shadow->used_pages) {
        Page *page = shadow->used_pages;
        shadow->used_pages = page->next_in_list;
        shadow->buckets[page->number % BUCKETS] = NULL;
        page->next_in_list = shadow->spare_pages;
        shadow->spare_pages = page;
    }
    memset((void *)shadow->shared, 0, shadow->block_cells * (size_t)machine->block_count * sizeof(Mark *));
    shadow->marks_taken = 0;
    shadow->spare_marks = NULL;
}

Actor actor_together(Machine *machine, const Thread *threads, int count) {
    Shadow *shadow = machine->shadow;
    if (count == 1 || !shadow)
        return actor_for(threads, AGENT_THREAD);
    order_clear(&machine->order, &shadow->common);
    for (int i = 0; i < count; i++)
        order_intersect(&machine->order, &threads[i].knowledge, &shadow->common);
    shadow->common_knowledge = (Knowledge){.number = threads->knowledge.number, .ticked = machine->order.now};
    for (Topic topic = 0; topic < TOPIC_COUNT; topic++)
        shadow->common_knowledge.views[topic].clock = shadow->common.clocks[topic];
    return (Actor){AGENT_THREAD, threads->knowledge.number, MIN(count, AGENT_GROUP), &shadow->common_knowledge};
}

static Page *page_at(Machine *machine, uint64_t number) {
    Shadow *shadow = machine->shadow;
    for (Page *page = shadow->buckets[number % BUCKETS]; page; page = page->next_in_bucket)
        if (page->number == number)
            return page;
    Page *page = shadow->spare_pages ? shadow->spare_pages : NEW(machine->context, Page);
    shadow->spare_pages = page->next_in_list;
    *page = (Page){shadow->buckets[number % BUCKETS], shadow->used_pages, number, {0}};
    return shadow->used_pages = shadow->buckets[number % BUCKETS] = page;
}

static Pass start_pass(Machine *machine, const Actor *actor, const Access *access, Use use) {
    const unsigned agent = (unsigned)order_agent(&machine->order, actor->kind, actor->number);
    const Mark mark = {.agents = UINT64_MAX >> (AGENT_GROUP - actor->count) << agent % AGENT_GROUP,
                       .time = machine->order.now,
                       .step = (uint32_t)(access->step - machine->program.steps.items),
                       .group = agent / AGENT_GROUP,
                       .kind = actor->kind,
                       .use = use,
                       .together = actor->count > 1};
    return (Pass){machine, actor, access, mark, access->address, NULL, 0};
}

static bool next_run(Pass *pass) {
    Machine *machine = pass->machine;
    const Shadow *shadow = machine->shadow;
    const Access *access = pass->access;
    const int shift = shadow->shifts[access->space];
    pass->address += (uint64_t)pass->count << shift;
    uint64_t left = (access->address + (uint64_t)access->bytes - pass->address) >> shift;
    if (!left)
        return false;
    if (access->space == SPACE_SHARED) {
        pass->cells = shadow->shared + (pass->address >> 32) * shadow->block_cells +
                      (((uint32_t)pass->address - machine->shared_base) >> shift);
    } else {
        const uint64_t granule = pass->address >> shift;
        pass->cells = page_at(machine, granule / PAGE_CELLS)->cells + granule % PAGE_CELLS;
        left = MIN(left, PAGE_CELLS - granule % PAGE_CELLS);
    }
    for (pass->count = 1; pass->count < left && pass->cells[pass->count] == pass->cells[0];)
        pass->count++;
    return true;
}

static Mark *new_mark(Machine *machine, const Mark *contents, Mark *next) {
    Shadow *shadow = machine->shadow;
    Mark *mark = shadow->spare_marks;
    if (mark) {
        shadow->spare_marks = mark->next;
    } else {
        if (shadow->marks_taken == (size_t)shadow->chunks.count * CHUNK_MARKS)
            VEC_PUSH(machine->context, &shadow->chunks, NEW_ARRAY(machine->context, Mark, CHUNK_MARKS));
        mark = &shadow->chunks.items[shadow->marks_taken / CHUNK_MARKS][shadow->marks_taken % CHUNK_MARKS];
        shadow->marks_taken++;
    }
    *mark = *contents;
    mark->next = next;
    return mark;
}

static void unlink_mark(Shadow *shadow, Mark **link) {
    Mark *mark = *link;
    *link = mark->next;
    mark->next = shadow->spare_marks;
    shadow->spare_marks = mark;
}

static void set_history(const Pass *pass, Mark *history) {
    for (uint32_t i = 0; i < pass->count; i++)
        pass->cells[i] = history;
}

/* The run's history, as a list that no other granule has. */
static Mark *take_history(const Pass *pass) {
    Mark *history = pass->cells[0];
    if (!history || history->users == pass->count)
        return history;
    history->users -= pass->count;
    Mark *copy = NULL;
    for (Mark **end = &copy; history; history = history->next, end = &(*end)->next)
        *end = new_mark(pass->machine, history, NULL);
    return copy;
}

static int first_agent(const Mark *mark, uint64_t agents) {
    return (int)mark->group * AGENT_GROUP + __builtin_ctzll(agents);
}

/* The actor's own agent, if the mark is of such a kind, as a bit of the mark's. */
static uint64_t own_agent(const Pass *pass, const Mark *mark) {
    const unsigned agent = (unsigned)order_agent(&pass->machine->order, mark->kind, pass->actor->knowledge->number);
    return mark->kind < OWN_AGENTS && !mark->together && agent / AGENT_GROUP == mark->group
               ? (uint64_t)1 << agent % AGENT_GROUP
               : 0;
}

/* The mark's agents whose access the actor does not know. */
static uint64_t unknown(const Pass *pass, const Mark *mark, Topic topic) {
    const View *view = &pass->actor->knowledge->views[topic];
    const uint64_t own = own_agent(pass, mark);
    uint64_t agents = own && mark->time < view->own[mark->kind] ? mark->agents & ~own : mark->agents;
    for (uint64_t left = agents; left; left &= left - 1)
        if (mark->time < view->clock->times[first_agent(mark, left)])
            agents ^= left & -left;
    return agents;
}

/* Those that stand in the way of a write. Once a copy has landed, it need not be visible to be overwritten. */
static uint64_t unfinished(const Pass *pass, const Mark *mark) {
    const bool only_over = mark->use == USE_READ || mark->kind != AGENT_THREAD;
    return unknown(pass, mark,
                   pass->access->space == SPACE_DEVICE ? TOPIC_DEVICE
                   : only_over                         ? TOPIC_ORDER
                                                       : TOPIC_SHARED);
}

/* Adds the access to the run's history. It stands for the same agents' earlier ones, and a write for all that it knows.
 */
static void record(const Pass *pass) {
    const Mark *now = &pass->mark;
    const Time since = now->kind < OWN_AGENTS ? pass->actor->knowledge->ticked : now->time;
    Mark *history = take_history(pass);
    bool merged = false;
    for (Mark **link = &history; *link;) {
        Mark *mark = *link;
        const bool alike = mark->group == now->group && mark->use == now->use;
        if (now->use != USE_READ)
            mark->agents = unfinished(pass, mark);
        if (alike && !merged && mark->step == now->step && mark->time >= since && !now->together) {
            mark->agents |= now->agents;
            merged = true;
        } else if (alike) {
            mark->agents &= ~now->agents;
        }
        if (mark->agents)
            link = &mark->next;
        else
            unlink_mark(pass->machine->shadow, link);
    }
    if (!merged)
        history = new_mark(pass->machine, now, history);
    history->users = pass->count;
    set_history(pass, history);
}

static const Step *step_of(const Pass *pass, const Mark *mark) {
    return &pass->machine->program.steps.items[mark->step];
}

static const char *what_is_missing(const Pass *pass, const Mark *mark) {
    const bool of_device = pass->access->space == SPACE_DEVICE;
    switch (mark->kind) {
    case AGENT_THREAD:
        return of_device                                     ? "with no global barrier between"
               : pass->machine->program.uses[OP_SIGNAL_INIT] ? "with no barrier or signal between"
                                                             : "with no barrier between";
    case AGENT_STORES: return of_device ? "whose writes nothing can wait for" : "which has not been waited for";
    case AGENT_CREW: return "which has not been waited for and released";
    case AGENT_SIGNAL: return "whose signal has not been waited for";
    case AGENT_PEERS: return "whose signal has not been waited for with `cluster`";
    default: return "which has not been waited for";
    }
}

static _Noreturn void report(const Pass *pass, const Mark *mark, uint64_t agents, const char *fault) {
    const Machine *machine = pass->machine;
    Access granule = *pass->access;
    granule.address = pass->address;
    const int number = first_agent(mark, agents) - order_agent(&machine->order, mark->kind, 0);
    const char *by = "";
    if (mark->kind < OWN_AGENTS)
        by = context_format(machine->context, " by %s%s", interp_thread_name(machine, number),
                            agents & (agents - 1) ? " and others" : "");
    if (mark->kind == AGENT_CREW)
        by = context_format(machine->context, " by the crew of %s",
                            interp_thread_name(machine, number * FRAGMENT_LANES));
    interp_fail(machine, granule.step, "race at %s: this `%s` follows %s%s, %s", interp_describe(machine, &granule),
                step_name(granule.step), interp_step_name(machine, step_of(pass, mark)), by, fault);
}

/* Unordered plain writes in one history wrote the same bytes, so it is enough to see one. Returns a write that is
 * missed, or NULL. */
static const Mark *missed_write(const Pass *pass, Topic topic) {
    const Mark *missed = NULL;
    bool seen = false;
    for (const Mark *mark = pass->cells[0]; mark; mark = mark->next) {
        if (mark->use == USE_READ)
            continue;
        const bool needs_no_publish = topic == TOPIC_PUBLISHED && mark->kind == AGENT_SIGNAL;
        const uint64_t agents = unknown(pass, mark, needs_no_publish ? TOPIC_SHARED : topic);
        if (agents && mark->use == USE_ATOMIC)
            return mark;
        seen |= mark->together ? !agents : agents != mark->agents;
        missed = mark;
    }
    return seen ? NULL : missed;
}

static bool lacks_coherent(const Step *step) {
    return (step->op->opcode == OP_READ || step->op->opcode == OP_WRITE) && !step->op->attributes[MEMORY_COHERENT];
}

/* A barrier does not bring device memory from one thread to another unless both accesses say that it must. */
static void check_coherent(const Pass *pass) {
    const Mark *foreign = NULL;
    bool wrote_it = false;
    for (const Mark *mark = pass->cells[0]; mark; mark = mark->next) {
        if (mark->use == USE_READ)
            continue;
        if (pass->actor->kind == AGENT_SIGNAL)
            report(pass, mark, mark->agents, "and a box load sees no write of its own launch");
        const uint64_t own = pass->mark.together ? 0 : own_agent(pass, mark) & mark->agents;
        wrote_it |= own && mark->use == USE_WRITE;
        if (own != mark->agents && (lacks_coherent(pass->access->step) || lacks_coherent(step_of(pass, mark))))
            foreign = mark;
    }
    if (foreign && !wrote_it)
        report(pass, foreign, foreign->agents, "and they are not both coherent");
}

static void check_read(const Pass *pass) {
    const Topic topic = pass->access->space == SPACE_SHARED ? TOPIC_SHARED : TOPIC_DEVICE;
    const Mark *missed = missed_write(pass, topic);
    if (missed)
        report(pass, missed, unknown(pass, missed, topic), what_is_missing(pass, missed));
    if (topic == TOPIC_DEVICE) {
        check_coherent(pass);
    } else if (pass->actor->kind == AGENT_CREW || pass->actor->kind == AGENT_STORES) {
        missed = missed_write(pass, TOPIC_PUBLISHED);
        if (missed)
            report(pass, missed, unknown(pass, missed, TOPIC_PUBLISHED), "with no `publish` between");
    }
}

uint8_t *races_read(Machine *machine, const Actor *actor, const Access *access) {
    const Op *op = access->step->op;
    uint8_t *memory = interp_locate(machine, access);
    if (!machine->shadow || (op->opcode == OP_READ && op->attributes[MEMORY_VOLATILE]))
        return memory;
    for (Pass pass = start_pass(machine, actor, access, USE_READ); next_run(&pass);) {
        check_read(&pass);
        record(&pass);
    }
    return memory;
}

/* Returns whether the write comes after all of the run's history. */
static bool check_write(Pass *pass, const uint8_t *memory, const uint8_t *bytes) {
    const size_t at = pass->address - pass->access->address;
    const size_t length = (size_t)pass->count << pass->machine->shadow->shifts[pass->access->space];
    bool ordered = true;
    for (const Mark *mark = pass->cells[0]; mark; mark = mark->next) {
        const uint64_t agents = unfinished(pass, mark);
        ordered &= !agents;
        if (!agents || (mark->use == USE_ATOMIC && pass->mark.use == USE_ATOMIC))
            continue;
        const bool may_repeat = mark->use == USE_READ || mark->kind == AGENT_THREAD || mark->kind == pass->mark.kind;
        if (bytes && may_repeat && !memcmp(memory + at, bytes + at, length))
            continue;
        report(pass, mark, agents, what_is_missing(pass, mark));
    }
    return ordered;
}

static void note_write(Machine *machine, const Actor *actor, const Access *access, const uint8_t *memory,
                       const uint8_t *bytes) {
    Mark *fresh = NULL; /* the history of all the granules that have nothing else left in theirs */
    const Use use = access->step->op->opcode == OP_UPDATE ? USE_ATOMIC : USE_WRITE;
    for (Pass pass = start_pass(machine, actor, access, use); next_run(&pass);) {
        if (!check_write(&pass, memory, bytes)) {
            record(&pass);
            continue;
        }
        Mark *old = pass.cells[0];
        if (old && old->users > pass.count)
            old->users -= pass.count;
        else
            while (old)
                unlink_mark(machine->shadow, &old);
        fresh = fresh ? fresh : new_mark(machine, &pass.mark, NULL);
        fresh->users += pass.count;
        set_history(&pass, fresh);
    }
}

uint8_t *races_write(Machine *machine, const Actor *actor, const Access *access, const uint8_t *bytes) {
    uint8_t *memory = interp_locate(machine, access);
    if (machine->shadow)
        note_write(machine, actor, access, memory, bytes);
    if (!bytes)
        return memory;
    if (machine->idle_turns && memcmp(memory, bytes, (size_t)access->bytes) != 0)
        machine->idle_turns = 0;
    return memcpy(memory, bytes, (size_t)access->bytes);
}
