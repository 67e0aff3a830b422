/* The steps of `print`, and of `assembly`, which is refused. Printed lines go to the launch's own function, so the
 * interpreter writes to no stream itself. */
#include "ir/interp_machine.h"

#include "ir/scalar.h"

#include <inttypes.h>

static const char *number_text(Context *context, Element element, Scalar value, bool as_hex) {
    const int bits = ir_elements[element].bits;
    if (as_hex || element == ELEMENT_PTR)
        return context_format(context, "0x%0*" PRIx64, (bits + 3) / 4, value & (UINT64_MAX >> (64 - bits)));
    if (element_is_float(element))
        return context_format(context, "%.*g", bits == 64 ? 17 : 9, scalar_to_double(element, value));
    return element_is_signed(element) ? context_format(context, "%" PRId64, (int64_t)value)
                                      : context_format(context, "%" PRIu64, value);
}

static void warn(Machine *machine, const Op *op, const char *number) {
    void **warned = map_slot(machine->context, &machine->warned, &op->location, sizeof op->location);
    if (*warned)
        return;
    *warned = machine;
    const Location where = op->location.source ? op->location : machine->kernel->location;
    const uint32_t *id = machine->program_id;
    machine->launch->print(true,
                           context_format(machine->context, "%s:%u:%u: warning: %s%s (in %s, program (%u, %u, %u))",
                                          where.source ? where.source->path : "<kernel>", where.line, where.column,
                                          op->text, number, machine->kernel->name, id[0], id[1], id[2]));
}

const Step *step_print(Machine *machine, Scalar *registers, const Step *step) {
    const Op *op = step->op;
    const Type type = op->operands[op->operand_count - 1]->type;
    const uint32_t *id = machine->program_id;
    for (int64_t i = 0; machine->launch->print && i < type_count(type); i++) {
        if (!registers[step->operands[0] + i])
            continue;
        const char *number = op->operand_count == 1 ? ""
                                                    : number_text(machine->context, type.element,
                                                                  registers[step->operands[1] + i], op->attributes[0]);
        if (op->attributes[1]) {
            warn(machine, op, number);
            break;
        }
        machine->launch->print(false,
                               context_format(machine->context, "pid (%u, %u, %u)%s%s %s%s", id[0], id[1], id[2],
                                              type.rank ? " idx " : "",
                                              type.rank ? interp_coordinates(machine, type, i) : "", op->text, number));
    }
    return step + 1;
}

const Step *step_assembly(Machine *machine, Scalar *registers, const Step *step) {
    (void)registers;
    interp_fail(machine, step, "the interpreter cannot run inline PTX");
}
