/* The memory that a kernel reaches, and the checks of bounds and alignment.
 *
 * A pointer that comes from one parameter must stay in the buffer that the parameter points into, even where another
 * buffer lies right beside it. Any other pointer may be in any buffer. */
#include "ir/interp_machine.h"

#include "ir/scalar.h"

#include <inttypes.h>
#include <string.h>

/* Shared memory is aligned to no more than it must be, so that a claim of more is caught. Swizzles need the most. */
enum { MEMORY_ALIGN_BYTES = 64, SWIZZLE_ALIGN_BYTES = 1024 };

static uint8_t *allocate_aligned(Context *context, int64_t bytes) {
    uint8_t *memory = NEW_ARRAY(context, uint8_t, (size_t)bytes + MEMORY_ALIGN_BYTES);
    return memory + -(uintptr_t)memory % MEMORY_ALIGN_BYTES;
}

/* The buffers that hold the address, as one. */
static InterpBuffer buffers_around(const InterpLaunch *launch, uint64_t address) {
    InterpBuffer around = {address, address};
    for (int i = 0; i < launch->buffer_count; i++) {
        const InterpBuffer *buffer = &launch->buffers[i];
        if (buffer->begin <= address && address < buffer->end)
            around = (InterpBuffer){MIN(around.begin, buffer->begin), MAX(around.end, buffer->end)};
    }
    return around;
}

void interp_memory_create(Machine *machine) {
    const Function *kernel = machine->kernel;
    machine->reaches = NEW_ARRAY(machine->context, InterpBuffer, kernel->body->parameters.count);
    for (int i = 0; i < kernel->body->parameters.count; i++)
        machine->reaches[i] = buffers_around(machine->launch, machine->launch->arguments[i]);
    const bool *uses = machine->program.uses;
    const bool swizzles = uses[OP_CREW_OPERAND] || uses[OP_BOX_LOAD] || uses[OP_BOX_STORE];
    machine->shared_base = swizzles ? SWIZZLE_ALIGN_BYTES : MEMORY_ALIGN_BYTES;
    for (int rank = 0; rank < machine->block_count && kernel->level == LEVEL_LANE; rank++) {
        machine->blocks[rank].shared = allocate_aligned(machine->context, kernel->shared_bytes);
        machine->blocks[rank].scratch = allocate_aligned(machine->context, kernel->scratch_bytes);
    }
}

static bool holds(InterpBuffer buffer, const Access *access) {
    return buffer.begin <= access->address && access->address <= buffer.end &&
           (uint64_t)access->bytes <= buffer.end - access->address;
}

static InterpBuffer scratch_buffer(const Machine *machine) {
    const uint64_t begin = (uintptr_t)machine->thread->block->scratch;
    return (InterpBuffer){begin, begin ? begin + (uint64_t)machine->kernel->scratch_bytes : begin};
}

static const Block *owner_of(const Machine *machine, const Access *access) {
    return &machine->blocks[access->address >> 32];
}

/* The buffer that the access must lie in. */
static InterpBuffer buffer_of(const Machine *machine, const Access *access) {
    if (access->space == SPACE_SHARED) {
        const uint64_t begin = cluster_address(owner_of(machine, access), machine->shared_base);
        return (InterpBuffer){begin, begin + (uint64_t)machine->kernel->shared_bytes};
    }
    const int parameter = access->step->buffer;
    if (parameter != ANY_BUFFER && machine->reaches[parameter].begin != machine->reaches[parameter].end)
        return machine->reaches[parameter];
    if (holds(scratch_buffer(machine), access))
        return scratch_buffer(machine);
    return buffers_around(machine->launch, access->address);
}

const char *interp_coordinates(const Machine *machine, Type type, int64_t element) {
    Text text = {0};
    int64_t stride = type_count(type);
    text_printf(machine->context, &text, "[");
    for (int axis = 0; axis < type.rank; axis++) {
        stride /= type.shape[axis];
        text_printf(machine->context, &text, "%s%" PRId64, axis ? ", " : "", element / stride % type.shape[axis]);
    }
    text_printf(machine->context, &text, "]");
    return text.bytes;
}

const char *interp_describe(const Machine *machine, const Access *access) {
    Context *context = machine->context;
    const InterpBuffer buffer = buffer_of(machine, access);
    const int64_t offset = (int64_t)(access->address - buffer.begin), size = (int64_t)(buffer.end - buffer.begin);
    const int parameter = access->step->buffer;
    if (access->space == SPACE_SHARED && machine->block_count > 1)
        return context_format(context, "byte %d of the %" PRId64 " of rank %d's shared memory", (int32_t)offset, size,
                              owner_of(machine, access)->rank);
    if (access->space == SPACE_SHARED)
        return context_format(context, "byte %d of the %" PRId64 " of shared memory", (int32_t)offset, size);
    if (size && buffer.begin == scratch_buffer(machine).begin)
        return context_format(context, "byte %" PRId64 " of the %" PRId64 " of scratch memory", offset, size);
    if (parameter != ANY_BUFFER && machine->reaches[parameter].begin == machine->reaches[parameter].end)
        return context_format(context, "byte %" PRId64 " from argument %d, which points into no buffer",
                              (int64_t)(access->address - machine->launch->arguments[parameter]), parameter + 1);
    if (!size)
        return "an address that is in no buffer";
    const char *owner = parameter == ANY_BUFFER ? "a buffer" : context_format(context, "argument %d", parameter + 1);
    return context_format(context, "byte %" PRId64 " of the %" PRId64 " of %s", offset, size, owner);
}

static _Noreturn void refuse(const Machine *machine, const Access *access, const char *fault) {
    const Op *op = access->step->op;
    const char *element = "";
    *machine->fault = (InterpFault){.is_access = true,
                                    .element = access->element,
                                    .address = access->address,
                                    .buffer = buffer_of(machine, access)};
    if (access->element >= 0 && op->operands[0]->type.rank)
        element = context_format(machine->context, "element %s of ",
                                 interp_coordinates(machine, op->operands[0]->type, access->element));
    interp_fail(machine, access->step, "%s: %sthis `%s` takes %" PRId64 " byte%s at %s", fault, element,
                ir_ops[op->opcode].name, access->bytes, access->bytes == 1 ? "" : "s",
                interp_describe(machine, access));
}

uint8_t *interp_locate(Machine *machine, const Access *access) {
    if (!holds(buffer_of(machine, access), access))
        refuse(machine, access, "out of bounds");
    if (access->address & (uint64_t)(access->align - 1))
        refuse(machine, access, context_format(machine->context, "not aligned to %" PRId64 " bytes", access->align));
    if (access->space == SPACE_SHARED)
        return owner_of(machine, access)->shared + ((uint32_t)access->address - machine->shared_base);
    return (uint8_t *)(uintptr_t)access->address; /* NOLINT(performance-no-int-to-ptr) */
}

void interp_store(Machine *machine, uint8_t *memory, Element element, Scalar value) {
    if (machine->idle_turns && scalar_read(element, memory) != value)
        machine->idle_turns = 0;
    scalar_write(element, memory, value);
}

Scalar interp_atomic(Machine *machine, const Step *step, uint8_t *memory, Scalar value, Scalar expected) {
    static const Opcode opcodes[] = {[ATOMIC_ADD] = OP_ADD, [ATOMIC_MIN] = OP_MIN, [ATOMIC_MAX] = OP_MAX,
                                     [ATOMIC_AND] = OP_AND, [ATOMIC_OR] = OP_OR,   [ATOMIC_XOR] = OP_XOR};
    const AtomicKind kind = (AtomicKind)step->op->attributes[0];
    const Scalar old = scalar_read(step->element, memory);
    if (kind == ATOMIC_CAS)
        value = old == expected ? value : old;
    else if (kind != ATOMIC_EXCHANGE)
        value = scalar_apply(opcodes[kind], step->element, step->element, 0, (Scalar[]){old, value});
    interp_store(machine, memory, step->element, value);
    return old;
}
