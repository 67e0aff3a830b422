/* A group takes the first of these that it has: the layout of a dot in it; what is left of a larger group's layout,
 * when it is reduced from that group or broadcast into it; the layout that suits its largest access. Tiles that are
 * functions of their coordinates join no group, since they can be computed in any layout. */
#include "passes/mapped/groups.h"

#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/common/runs.h"
#include "passes/mapped/layouts.h"

enum { DOT_VECTOR_BYTES = 16, WORD_BYTES = 4 };

/* An access's vote for a vector of `run` along `axis`. */
typedef struct {
    int64_t elements;
    int axis, run;
    int row_bytes; /* along that axis */
    int depth;     /* in loops */
    bool insists;  /* it is a store, of which a longer vector would have each instruction write parts of sectors */
} Vote;

typedef struct {
    uint32_t leader;
    Vote own; /* of the loads that this value is computed from */

    /* Of a leader. */
    Vote vote;
    int cramped;  /* by how many its loads in short runs outnumber its other accesses */
    int reduced;  /* a bit for each axis that it is reduced along */
    bool updates; /* memory, with an atomic for each element */
    const Op *dot;
    const Op *link;      /* the reduce or broadcast that ties it to a larger group... */
    const Value *larger; /* ...and a tile of that group */
    const Layout *layout;
} Member;

struct Groups {
    const Job *job;
    Function *function;
    const bool *data;
    Member *members;
    bool whole_rows;
};

static Member *group_of(Groups *groups, const Value *value) {
    uint32_t id = value->id;
    while (groups->members[id].leader != id)
        id = groups->members[id].leader = groups->members[groups->members[id].leader].leader;
    return &groups->members[id];
}

static void unite(Groups *groups, const Value *a, const Value *b) {
    if (groups->data[a->id] && groups->data[b->id])
        group_of(groups, b)->leader = group_of(groups, a)->leader;
}

/* The operand whose group stands for them all. */
static const Value *leading_operand(const Groups *groups, const Op *op) {
    for (int i = 0; i < op->operand_count; i++)
        if (groups->data[op->operands[i]->id])
            return op->operands[i];
    return op->operands[0];
}

static void unite_flow(Groups *groups, const Value *value) {
    Value *sources[2];
    for (int i = 0, count = flowing_into(value, sources); i < count; i++)
        unite(groups, value, sources[i]);
}

static void unite_operands(Op *op, void *data) {
    Groups *groups = data;
    if (ir_ops[op->opcode].effect == EFFECT_REGIONS) {
        for (int i = 0; i < op->result_count; i++) {
            unite_flow(groups, op->results[i]);
            for (int r = 0; op->opcode != OP_IF && r < op->region_count; r++)
                unite(groups, op->results[i], op->regions[r]->parameters.items[i + (op->opcode == OP_FOR)]);
        }
    } else if (op->opcode == OP_DOT || op->opcode == OP_GATHER) {
        unite(groups, op->results[0], op->operands[op->operand_count - 1]);
    } else if (!is_view(op) && op->opcode != OP_YIELD && op->opcode != OP_MOVE && op->operand_count) {
        const Value *leading = leading_operand(groups, op);
        for (int i = 0; i < op->operand_count; i++)
            unite(groups, leading, op->operands[i]);
        for (int i = 0; i < op->result_count; i++)
            unite(groups, op->opcode == OP_REDUCE ? op->results[0] : leading, op->results[i]);
    }
}

/* A store has its way, unless it is of whole vectors and the other access runs far more often. */
static bool overrules(Vote store, Vote other) {
    return store.insists && store.run < other.run && (store.run == 1 || store.depth >= other.depth);
}

static Vote stronger(Vote a, Vote b) {
    if (a.elements != b.elements)
        return a.elements > b.elements ? a : b;
    return a.axis == b.axis && !overrules(a, b) && (overrules(b, a) || b.run > a.run || (b.run == a.run && b.insists))
               ? b
               : a;
}

static Vote vote_of(const Op *access) {
    if (!access->attributes[ACCESS_RUN])
        return (Vote){0};
    Vote vote = {type_count(access_type(access)), (int)access->attributes[ACCESS_AXIS],
                 (int)access->attributes[ACCESS_RUN], .insists = access->opcode == OP_STORE};
    vote.row_bytes = access_type(access).shape[vote.axis] * element_bytes(access_type(access).element);
    for (const Op *owner = access->parent->owner; owner; owner = owner->parent->owner)
        vote.depth += is_loop(owner);
    return vote;
}

static Vote inherited_vote(const Groups *groups, const Op *op) {
    Vote vote = {0};
    if (op->opcode == OP_LOAD)
        return vote_of(op);
    if (op->opcode == OP_BROADCAST || op->opcode == OP_SLICE)
        vote = groups->members[op->operands[0]->id].own;
    if (op->opcode == OP_BROADCAST && vote.elements)
        vote.axis = (int)op->attributes[vote.axis];
    for (int i = 0; ir_is_elementwise(op->opcode) && i < op->operand_count; i++)
        vote = stronger(vote, groups->members[op->operands[i]->id].own);
    return vote.axis >= 0 ? vote : (Vote){0};
}

static void collect_votes(Op *op, void *data) {
    Groups *groups = data;
    if (is_load_or_store(op) && op->attributes[ACCESS_RUN]) {
        const bool is_short = op->opcode == OP_LOAD && op->attributes[ACCESS_RUN] == 1;
        group_of(groups, op->result_count ? op->results[0] : leading_operand(groups, op))->cramped += is_short ? 1 : -1;
    }
    if (op->opcode == OP_REDUCE)
        group_of(groups, leading_operand(groups, op))->reduced |= 1 << op->attributes[REDUCE_AXIS];
    if (op->opcode == OP_STORE) {
        Member *group = group_of(groups, leading_operand(groups, op));
        group->vote = stronger(group->vote, vote_of(op));
    } else if (op->result_count == 1) {
        Member *group = group_of(groups, op->results[0]);
        groups->members[op->results[0]->id].own = inherited_vote(groups, op);
        group->vote = stronger(group->vote, groups->members[op->results[0]->id].own);
        group->updates |= op->opcode == OP_ATOMIC;
        if (op->opcode == OP_DOT && !group->dot)
            group->dot = op;
    }
}

static int64_t rank_by_size(const Value *tile) {
    return type_count(tile->type) * (IR_MAX_RANK + 1) + tile->type.rank;
}

/* A link always leads to a larger group or to one with a dot, so following links ends. */
static void collect_links(Op *op, void *data) {
    Groups *groups = data;
    if (op->opcode != OP_REDUCE && op->opcode != OP_BROADCAST)
        return;
    const Value *small = op->opcode == OP_REDUCE ? op->results[0] : op->operands[0];
    const Value *large = op->opcode == OP_REDUCE ? leading_operand(groups, op) : op->results[0];
    const bool has_dot = group_of(groups, large)->dot != NULL;
    Member *group = group_of(groups, small);
    if (!groups->data[small->id] || (rank_by_size(large) <= rank_by_size(small) && !has_dot))
        return;
    if (group->link) {
        const Value *rival = group->larger;
        const bool rival_has_dot = group_of(groups, rival)->dot != NULL;
        if (rival_has_dot != has_dot ? rival_has_dot : rank_by_size(rival) >= rank_by_size(large))
            return;
    }
    group->link = op;
    group->larger = large;
}

Groups *find_groups(const Job *job, Function *function, const bool *data) {
    Groups *groups = NEW(job->context, Groups);
    *groups = (Groups){job, function, data, NEW_ARRAY(job->context, Member, function->value_count),
                       kernel_sizes(job, function).reduces_rows};
    for (uint32_t id = 0; id < function->value_count; id++)
        groups->members[id].leader = id;
    ir_walk(function->body, unite_operands, groups);
    ir_walk(function->body, collect_votes, groups);
    if (job->target->max_threads > 1)
        ir_walk(function->body, collect_links, groups);
    return groups;
}

static const Layout *voted_layout(const Groups *groups, Type type, Vote vote) {
    const Target *target = groups->job->target;
    if (!vote.elements || type.shape[vote.axis] == 1) {
        vote = (Vote){.axis = MAX(type.rank - 1, 0), .run = 1};
        while (vote.axis > 0 && type.shape[vote.axis] == 1)
            vote.axis--;
    }
    if (target->vector_arithmetic && type.rank && groups->job->options->level >= OPTIMISE_VECTORS)
        vote.run = longest_run(target, type, vote.axis);
    const Layout *layout = layout_blocked(groups->job->context, groups->function, type, vote.axis, vote.run);
    return groups->whole_rows && type.rank == 2 ? layout_for_short_rows(groups->job->context, layout, type, vote.axis)
                                                : layout;
}

const Layout *coalesced_layout(Groups *groups, const Value *tile) {
    return voted_layout(groups, tile->type, groups->members[tile->id].own);
}

const Layout *access_layout(Groups *groups, const Op *access) {
    return voted_layout(groups, access_type(access), vote_of(access));
}

const Layout *dot_layout(Groups *groups, const Op *dot) {
    const Job *job = groups->job;
    const Type type = dot->results[0]->type;
    if (dot_is_open(job, dot))
        return layout_of_fragments(job->context, dot_matrix(job, dot), type,
                                   dot_warps(job, groups->function, dot, groups->whole_rows));
    const int vector = job->target->vector_arithmetic ? longest_run(job->target, type, type.rank - 1)
                                                      : DOT_VECTOR_BYTES / MAX(element_bytes(type.element), 4);
    return layout_for_dot(job->context, groups->function, type, vector, dot_matrix(job, dot), groups->whole_rows);
}

/* A row that one vector could hold is best reduced by one thread, even if it has to load it in pieces. */
static bool takes_whole_rows(const Groups *groups, const Member *group, Type type) {
    const Vote vote = group->vote;
    return vote.elements && !vote.insists && group->reduced >> vote.axis & 1 &&
           vote.row_bytes <= groups->job->target->vector_bytes &&
           type_count(type) / type.shape[vote.axis] >= groups->function->threads;
}

const Layout *group_layout(Groups *groups, const Value *tile) {
    Context *context = groups->job->context;
    Member *group = group_of(groups, tile);
    if (group->layout)
        return group->layout;
    if (group->dot) {
        group->layout = dot_layout(groups, group->dot);
    } else if (group->link) {
        const Op *link = group->link;
        const Layout *larger = group_layout(groups, group->larger);
        group->layout = link->opcode == OP_REDUCE
                            ? layout_without_axis(context, larger, (int)link->attributes[REDUCE_AXIS])
                            : layout_before_broadcast(context, larger, link);
    } else {
        /* Atomics coalesce only if neighbouring lanes have neighbouring elements. */
        Vote vote = group->vote;
        if (takes_whole_rows(groups, group, tile->type))
            vote.run = tile->type.shape[vote.axis] & -tile->type.shape[vote.axis];
        /* Single elements that lie a whole vector apart take the cache a cycle for every few lanes. */
        if (group->cramped > 0 && vote.elements)
            vote.run = MIN(vote.run, MAX(WORD_BYTES * tile->type.shape[vote.axis] / vote.row_bytes, 1));
        vote.run = group->updates ? 1 : vote.run;
        group->layout = voted_layout(groups, tile->type, vote);
    }
    return group->layout;
}

const Layout *operands_layout(Groups *groups, const Op *op) {
    return group_layout(groups, leading_operand(groups, op));
}
