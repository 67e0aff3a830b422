/* The steps that only a block of one thread has: its products, and what it keeps from one program to the next. Each
 * product sums in double precision and rounds once. */
#include "ir/interp_machine.h"

#include "ir/scalar.h"

#include <math.h>

const Step *step_follows(Machine *machine, Scalar *registers, const Step *step) {
    registers[step->result] = machine->follows;
    return step + 1;
}

/* The sum of the products of the elements of two words. */
static double multiply_words(Element element, const uint8_t *a, const uint8_t *b) {
    const int size = element_bytes(element);
    double sum = 0;
    for (int at = 0; at < WORD_BYTES; at += size) {
        double product = 1;
        for (int i = 0; i < 2; i++) {
            const Scalar factor = scalar_read(element, (i ? b : a) + at);
            const double value =
                element_is_float(element) ? scalar_to_double(element, factor) : (double)(int64_t)factor;
            product *= fpclassify((float)value) == FP_SUBNORMAL ? 0 : value;
        }
        sum += product;
    }
    return sum;
}

const Step *step_pair_multiply(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine;
    for (uint32_t i = 0; i < step->count; i++) {
        uint8_t words[2][WORD_BYTES];
        for (int side = 0; side < 2; side++)
            scalar_write(ELEMENT_U32, words[side], registers[step->operands[side] + i]);
        registers[step->result + i] =
            products_accumulate(step->element, registers[step->operands[2] + i],
                                multiply_words((Element)step->op->attributes[0], words[0], words[1]));
    }
    return step + 1;
}

static uint8_t *locate_words(Machine *machine, const Step *step, Scalar start, int64_t offset_bytes, int64_t count) {
    const uint64_t address = cluster_address(machine->thread->block, start + (uint64_t)offset_bytes);
    return interp_locate(machine, &(Access){step, SPACE_SHARED, address, count * WORD_BYTES, WORD_BYTES, -1});
}

const Step *step_block_multiply(Machine *machine, Scalar *registers, const Step *step) {
    const int64_t *attributes = step->op->attributes;
    const Element element = (Element)attributes[BLOCK_ELEMENT];
    const Element sums = element_is_float(element) ? ELEMENT_F32 : ELEMENT_I32;
    const int64_t columns = attributes[BLOCK_COLUMNS];
    const int64_t steps = (int64_t)registers[step->operands[3]];
    if (steps < 0 || steps % BLOCK_SIDE)
        interp_fail(machine, step, "this `block_multiply` takes %d steps, which is no multiple of %d", (int)steps,
                    BLOCK_SIDE);
    const uint8_t *b = locate_words(machine, step, registers[step->operands[1]], 0, steps * columns);
    for (int64_t row = 0; row < attributes[BLOCK_ROWS]; row++) {
        const uint8_t *a =
            locate_words(machine, step, registers[step->operands[0]], row * attributes[BLOCK_A_PITCH], steps);
        uint8_t *c =
            locate_words(machine, step, registers[step->operands[2]], row * attributes[BLOCK_C_PITCH], columns);
        for (int64_t column = 0; column < columns; column++, c += WORD_BYTES) {
            double sum = 0;
            for (int64_t k = 0; k < steps; k++)
                sum += multiply_words(element, a + k * WORD_BYTES, b + (k * columns + column) * WORD_BYTES);
            interp_store(machine, c, sums, products_accumulate(sums, scalar_read(sums, c), sum));
        }
    }
    return step + 1;
}
