/* Memory and synchronisation in PTX: atomics, barriers, asynchronous copies, signals (mbarriers) and boxes (tensor
 * copies). A `coherent` access needs nothing of its own, since barriers and atomics order ordinary ones. */
#include "codegen/arguments.h"
#include "codegen/ptx_internal.h"

#include <string.h>

/* Memory that stays as it is. */

/* The parameter or the scratch memory that the pointer comes from, or NULL if that is not plain to see. */
static const Value *origin_of(const Value *pointer) {
    while (ir_made_by(pointer, OP_OFFSET) || ir_made_by(pointer, OP_ASSUME))
        pointer = pointer->op->operands[0];
    return (pointer->op ? pointer->op->opcode == OP_SCRATCH : !pointer->region->owner) ? pointer : NULL;
}

static void note_write(const LlvmEmitter *emitter, const Value *pointer) {
    const Ptx *ptx = emitter->data;
    if (pointer->type.element != ELEMENT_PTR)
        return;
    const Value *origin = origin_of(pointer);
    const bool is_apart = origin && (origin->op || emitter->kernel->disjoint);
    const Values *parameters = &emitter->kernel->body->parameters;
    for (int i = 0; i < parameters->count; i++)
        if (!is_apart || parameters->items[i] == origin)
            ptx->is_constant[parameters->items[i]->id] = false;
}

/* LLVM makes an invariant load an ld.global.nc, which ptxas may move past stores. */
static LLVMValueRef read_memory(LlvmEmitter *emitter, const Op *op) {
    const Ptx *ptx = emitter->data;
    const Value *origin = origin_of(op->operands[0]);
    LLVMValueRef load = llvm_operation(emitter, op);
    const char kind[] = "invariant.load";
    if (origin && ptx->is_constant[origin->id] && !op->attributes[MEMORY_VOLATILE] && !op->attributes[MEMORY_COHERENT])
        LLVMSetMetadata(load, LLVMGetMDKindIDInContext(emitter->llvm, kind, strlen(kind)),
                        LLVMMetadataAsValue(emitter->llvm, LLVMMDNodeInContext2(emitter->llvm, NULL, 0)));
    return load;
}

/* Atomics and barriers. */

static LLVMValueRef update(LlvmEmitter *emitter, const Op *op) {
    static const char *const names[] = {[ATOMIC_ADD] = "add",       [ATOMIC_MIN] = "min", [ATOMIC_MAX] = "max",
                                        [ATOMIC_AND] = "and",       [ATOMIC_OR] = "or",   [ATOMIC_XOR] = "xor",
                                        [ATOMIC_EXCHANGE] = "exch", [ATOMIC_CAS] = "cas"};
    const Ptx *ptx = emitter->data;
    const AtomicKind kind = (AtomicKind)op->attributes[0];
    const bool is_relaxed = op->attributes[1];
    const Element element = op->results[0]->type.element;
    const char *class = kind > ATOMIC_MAX                                  ? "b"
                        : element == ELEMENT_BF16                          ? "noftz.bf"
                        : element == ELEMENT_F16                           ? "noftz.f"
                        : element_is_float(element)                        ? "f"
                        : kind != ATOMIC_ADD && element_is_signed(element) ? "s"
                                                                           : "u";
    const char *name = context_format(emitter->context, "%s.gpu.%s.%s.%s%d", is_relaxed ? "relaxed" : "acq_rel",
                                      op->operands[0]->type.element == ELEMENT_PTR ? "global" : "shared", names[kind],
                                      class, ir_elements[element].bits);
    LLVMValueRef pointer = llvm_operand(emitter, op, 0), value = llvm_operand(emitter, op, 1);
    if (kind == ATOMIC_CAS)
        return ptx_get(emitter, element, VALUES(pointer, llvm_operand(emitter, op, 2), value),
                       context_format(emitter->context, "atom.%s $0, [$1], $2, $3;", name));
    /* A reduction does not wait for an answer, and so cannot acquire. */
    if (ptx->uses[op->results[0]->id] || !is_relaxed || kind == ATOMIC_EXCHANGE)
        return ptx_get(emitter, element, VALUES(pointer, value),
                       context_format(emitter->context, "atom.%s $0, [$1], $2;", name));
    ptx_do(emitter, VALUES(pointer, value), "red.%s [$0], $1;", name);
    return NULL;
}

static void barrier(LlvmEmitter *emitter, const int64_t *attributes) {
    if (attributes[BARRIER_SUBGROUP])
        ptx_do(emitter, 0, NULL, "bar.warp.sync -1;");
    else if (attributes[BARRIER_CLUSTER] && attributes[BARRIER_GLOBAL])
        ptx_do(emitter, 0, NULL, "barrier.cluster.arrive; barrier.cluster.wait;");
    else if (attributes[BARRIER_CLUSTER])
        /* A release to the cluster would wait for device memory. Other blocks see only signals, so this is enough. */
        ptx_do(emitter, 0, NULL,
               "fence.mbarrier_init.release.cluster; fence.acq_rel.cta; barrier.cluster.arrive.relaxed; "
               "barrier.cluster.wait;");
    else if (attributes[BARRIER_THREADS])
        ptx_do(emitter, 0, NULL, "bar.%s %d, %d;", attributes[BARRIER_ARRIVE] ? "arrive" : "sync",
               (int)attributes[BARRIER_NAME], (int)attributes[BARRIER_THREADS]);
    else
        ptx_do(emitter, 0, NULL, "bar.sync 0;");
}

/* Copies and signals. */

static void start_copy(LlvmEmitter *emitter, const Op *op) {
    const int bytes = (int)op->attributes[0];
    LLVMValueRef ignores_source = LLVMBuildNot(emitter->builder, llvm_operand(emitter, op, 2), "");
    ptx_do(emitter, VALUES(llvm_operand(emitter, op, 0), llvm_operand(emitter, op, 1), ignores_source),
           "cp.async.%s.shared.global [$0], [$1], %d%s;", bytes == 16 ? "cg" : "ca", bytes,
           ir_is_integer(op->operands[2], 1) ? "" : ", $2");
}

static void initialise_signal(LlvmEmitter *emitter, const Op *op) {
    ptx_do(emitter, VALUES(llvm_operand(emitter, op, 0)), "mbarrier.init.shared.b64 [$0], %d;", (int)op->attributes[0]);
    /* The copy engine must see the signals too. One fence serves a run of them. */
    const Op *next = op->next;
    while (ir_ops[next->opcode].effect == EFFECT_PURE)
        next = next->next;
    if (next->opcode != OP_SIGNAL_INIT && ((const Ptx *)emitter->data)->maps.count)
        ptx_do(emitter, 0, NULL, "fence.proxy.async.shared::cta;");
}

static LLVMValueRef in_block(LlvmEmitter *emitter, LLVMValueRef address, LLVMValueRef rank) {
    return ptx_get(emitter, ELEMENT_U32, VALUES(address, rank), "mapa.shared::cluster.u32 $0, $1, $2;");
}

static void arrive(LlvmEmitter *emitter, const Op *op) {
    LLVMValueRef signal = llvm_operand(emitter, op, 0);
    if (op->operand_count > 1) {
        LLVMValueRef remote = in_block(emitter, signal, llvm_operand(emitter, op, 1));
        ptx_do(emitter, 1, &remote, "mbarrier.arrive.shared::cluster.b64 _, [$0];");
    } else if (op->attributes[0]) {
        ptx_do(emitter, 1, &signal, "mbarrier.arrive.expect_tx.shared.b64 _, [$0], %d;", (int)op->attributes[0]);
    } else {
        ptx_do(emitter, 1, &signal, "mbarrier.arrive.shared.b64 _, [$0];");
    }
}

static void wait_for_signal(LlvmEmitter *emitter, const Op *op) {
    const Ptx *ptx = emitter->data;
    ptx_do(emitter, VALUES(llvm_operand(emitter, op, 0), llvm_operand(emitter, op, 1)),
           "{ .reg .pred done; again: mbarrier.%s_wait.parity%s.shared.b64 done, [$0], $1; @!done bra again; }",
           ptx->capability >= PTX_HOPPER ? "try" : "test", op->attributes[0] ? ".acquire.cluster" : "");
}

static void write_to_peer(LlvmEmitter *emitter, const Op *op) {
    const Type type = op->operands[1]->type;
    const int bits = (int)type_count(type) * ir_elements[type.element].bits;
    LLVMValueRef rank = llvm_operand(emitter, op, 3);
    LLVMValueRef x[3] = {in_block(emitter, llvm_operand(emitter, op, 0), rank)};
    x[1] = LLVMBuildBitCast(emitter->builder, llvm_operand(emitter, op, 1),
                            LLVMIntTypeInContext(emitter->llvm, (unsigned)bits), "");
    x[2] = in_block(emitter, llvm_operand(emitter, op, 2), rank);
    ptx_do(emitter, COUNT_OF(x), x, "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b%d [$0], $1, [$2];",
           bits);
}

/* Boxes. */

/* The offset in the argument block of a box's pitch or width, or zero with its value in `constant`. */
static uint16_t locate(const LlvmEmitter *emitter, const Op *box, int operand, Scalar *constant) {
    const Value *value = box->operands[operand];
    while (ir_made_by(value, OP_ASSUME))
        value = value->op->operands[0];
    *constant = 0;
    if (ir_constant_of(value, constant))
        return 0;
    if (value->op || value->region->owner)
        context_fail(emitter->context, box->location, "a box's pitch and width must be parameters or constants");
    return (uint16_t)argument_offsets(emitter->context, emitter->kernel)[value->index];
}

/* The number of the box's map, which is added if it is new. */
static int find_map(const LlvmEmitter *emitter, const Op *box) {
    BoxMaps *maps = &((Ptx *)emitter->data)->maps;
    Scalar pitch, width;
    BoxMap map = {.pitch_offset = locate(emitter, box, BOX_PITCH, &pitch),
                  .width_offset = locate(emitter, box, BOX_WIDTH, &width),
                  .rows = (uint32_t)box->attributes[BOX_ROWS],
                  .swizzle = (uint16_t)box->attributes[BOX_SWIZZLE],
                  .size = (uint16_t)box->attributes[BOX_SIZE]};
    map.pitch = (int64_t)pitch;
    map.width = (int32_t)width;
    for (int i = 0; i < maps->count; i++)
        if (!memcmp(&maps->items[i], &map, sizeof map))
            return i;
    if (maps->count == MAX_BOX_MAPS)
        context_fail(emitter->context, box->location, "a kernel may copy boxes of at most %d forms", MAX_BOX_MAPS);
    VEC_PUSH(emitter->context, maps, map);
    return maps->count - 1;
}

/* The four coordinates of a BoxMap. */
static void place_box(LlvmEmitter *emitter, const Op *op, LLVMValueRef *coordinates) {
    LLVMBuilderRef builder = emitter->builder;
    const Type word = type_scalar(ELEMENT_I32), wide = type_scalar(ELEMENT_I64);
    LLVMValueRef rows = ptx_i32(emitter, op->attributes[BOX_ROWS]);
    LLVMValueRef height = llvm_operand(emitter, op, BOX_HEIGHT);
    height = ptx_call(emitter, "llvm.smin.i32", word, VALUES(height, rows));
    height = ptx_call(emitter, "llvm.smax.i32", word, VALUES(height, ptx_i32(emitter, 0)));
    LLVMValueRef skipped = LLVMBuildSub(builder, rows, height, "");
    LLVMValueRef skipped_bytes = LLVMBuildMul(builder, LLVMBuildZExt(builder, skipped, llvm_type(emitter, wide), ""),
                                              llvm_operand(emitter, op, BOX_PITCH), "");
    LLVMValueRef address =
        LLVMBuildPtrToInt(builder, llvm_operand(emitter, op, BOX_POINTER), llvm_type(emitter, wide), "");
    address = LLVMBuildSub(builder, address, ((const Ptx *)emitter->data)->anchor, "");
    address = LLVMBuildSub(builder, address, skipped_bytes, "");
    LLVMValueRef low = LLVMBuildLShr(builder, address, llvm_constant(emitter, wide, BOX_LOW_SHIFT), "");
    LLVMValueRef high = LLVMBuildLShr(builder, address, llvm_constant(emitter, wide, BOX_HIGH_SHIFT), "");
    coordinates[0] = llvm_operand(emitter, op, BOX_COLUMN);
    coordinates[1] = skipped;
    coordinates[2] = LLVMBuildAnd(builder, LLVMBuildTrunc(builder, low, llvm_type(emitter, word), ""),
                                  ptx_i32(emitter, (1 << (BOX_HIGH_SHIFT - BOX_LOW_SHIFT)) - 1), "");
    coordinates[3] = LLVMBuildTrunc(builder, high, llvm_type(emitter, word), "");
}

static void copy_box(LlvmEmitter *emitter, const Op *op) {
    LLVMValueRef x[8] = {llvm_operand(emitter, op, BOX_SHARED), ptx_map(emitter, find_map(emitter, op))};
    place_box(emitter, op, x + 2);
    if (op->opcode == OP_BOX_STORE) {
        ptx_do(emitter, 6, x, "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [$1, {$2, $3, $4, $5}], [$0];");
        return;
    }
    const bool multicasts = op->attributes[BOX_MULTICAST] && emitter->kernel->cluster > 1;
    x[6] = llvm_operand(emitter, op, BOX_SIGNAL);
    x[7] = llvm_constant(emitter, type_scalar(ELEMENT_U16), (1U << emitter->kernel->cluster) - 1);
    const bool streams = emitter->kernel->streams;
    ptx_do(emitter, 7 + multicasts, x,
           "%scp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes%s%s "
           "[$0], [$1, {$2, $3, $4, $5}], [$6]%s%s",
           streams ? "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; " : "",
           multicasts ? ".multicast::cluster" : "", streams ? ".L2::cache_hint" : "", multicasts ? ", $7" : "",
           streams ? ", policy; }" : ";");
}

static void survey(Op *op, void *emitter) {
    if (op->opcode == OP_BOX_LOAD || op->opcode == OP_BOX_STORE)
        find_map(emitter, op);
    if (op->opcode == OP_WRITE || op->opcode == OP_UPDATE || op->opcode == OP_BOX_STORE)
        note_write(emitter, op->operands[op->opcode == OP_BOX_STORE ? BOX_POINTER : 0]);
}

void ptx_survey_memory(LlvmEmitter *emitter) {
    Ptx *ptx = emitter->data;
    const Values *parameters = &emitter->kernel->body->parameters;
    ptx->is_constant = NEW_ARRAY(emitter->context, bool, emitter->kernel->value_count);
    for (int i = 0; i < parameters->count; i++)
        ptx->is_constant[parameters->items[i]->id] = true;
    ir_walk(emitter->kernel->body, survey, emitter);
}

bool ptx_memory(LlvmEmitter *emitter, const Op *op, LLVMValueRef *result) {
    const int pending = (int)op->attributes[0];
    switch (op->opcode) {
    case OP_READ: *result = read_memory(emitter, op); break;
    case OP_UPDATE: *result = update(emitter, op); break;
    case OP_BARRIER: barrier(emitter, op->attributes); break;
    case OP_PUBLISH: ptx_do(emitter, 0, NULL, "fence.proxy.async.shared::cta;"); break;
    case OP_PREFETCH: ptx_do(emitter, VALUES(llvm_operand(emitter, op, 0)), "prefetch.global.L2 [$0];"); break;
    /* This raises no event, but ptxas moves nothing across it. */
    case OP_START_READS: ptx_do(emitter, 0, NULL, "pmevent.mask 0;"); break;
    case OP_COPY_START: start_copy(emitter, op); break;
    case OP_COPY_COMMIT: ptx_do(emitter, 0, NULL, "cp.async.commit_group;"); break;
    case OP_COPY_WAIT: ptx_do(emitter, 0, NULL, "cp.async.wait_group %d;", pending); break;
    case OP_COPY_SIGNAL:
        ptx_do(emitter, VALUES(llvm_operand(emitter, op, 0)), "cp.async.mbarrier.arrive.noinc.shared.b64 [$0];");
        break;
    case OP_SIGNAL_INIT: initialise_signal(emitter, op); break;
    case OP_SIGNAL_ARRIVE: arrive(emitter, op); break;
    case OP_SIGNAL_WAIT: wait_for_signal(emitter, op); break;
    case OP_PEER_WRITE: write_to_peer(emitter, op); break;
    case OP_BOX_LOAD:
    case OP_BOX_STORE: copy_box(emitter, op); break;
    case OP_BOX_COMMIT: ptx_do(emitter, 0, NULL, "cp.async.bulk.commit_group;"); break;
    case OP_BOX_WAIT: ptx_do(emitter, 0, NULL, "cp.async.bulk.wait_group.read %d;", pending); break;
    default: return false;
    }
    return true;
}
