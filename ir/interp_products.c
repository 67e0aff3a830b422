/* The arithmetic of a matrix engine, and fragments: a subgroup's matrices in the open arrangement of ops.def.
 * One instruction sums its products in double precision and rounds once. */
#include "ir/interp_machine.h"

#include "ir/scalar.h"

#include <string.h>

enum { QUAD = 4, FRAGMENT_ROWS = 8, FRAGMENT_ROW_BYTES = 16, FRAGMENT_WORDS = 4, HALF_BYTES = 2 };

static double decode_narrow(Machine *machine, Element element, const uint8_t *bytes) {
    const unsigned bits = element_bytes(element) == 1 ? bytes[0] : (unsigned)(bytes[0] | bytes[1] << 8);
    if (!machine->decoded[element])
        machine->decoded[element] = NEW_ARRAY(machine->context, float, 1 << ir_elements[element].bits);
    float *value = &machine->decoded[element][bits];
    if (*value == 0 && bits)
        *value = (float)scalar_to_double(element, scalar_read(element, bytes));
    return *value;
}

void products_decode_row(Machine *machine, Element element, const uint8_t *row, double *values, int stride) {
    const Scalar tf32_bits = 0xFFFFE000; /* the rest are dropped, not rounded */
    const int size = element_bytes(element);
    for (int at = 0; at < PRODUCT_ROW_BYTES; at += size, values += stride)
        *values = element == ELEMENT_F32 ? scalar_to_double(element, scalar_read(element, row + at) & tf32_bits)
                                         : decode_narrow(machine, element, row + at);
}

Scalar products_accumulate(Element element, Scalar old, double sum) {
    if (element == ELEMENT_I32)
        return scalar_from_integer(element, (int64_t)old + (int64_t)sum);
    uint32_t word = (uint32_t)old;
    float value;
    memcpy(&value, &word, sizeof value);
    value = (float)(value + sum);
    memcpy(&word, &value, sizeof word);
    return word;
}

/* Where in a matrix's 8 rows of 16 bytes a lane's word has its low or its high half. */
static size_t half_position(int lane, int half, bool transposed) {
    const int g = lane / QUAD, k = 2 * (lane % QUAD) + half;
    return (size_t)(transposed ? k * FRAGMENT_ROW_BYTES + g * HALF_BYTES : g * FRAGMENT_ROW_BYTES + k * HALF_BYTES);
}

void fragments_access(Machine *machine, Thread *lanes, const Step *step) {
    const bool reads = step->op->opcode == OP_FRAGMENT_READ, transposed = step->op->attributes[0];
    const Actor actor = actor_together(machine, lanes, FRAGMENT_LANES);
    uint8_t matrices[FRAGMENT_WORDS][FRAGMENT_ROWS * FRAGMENT_ROW_BYTES];
    for (int lane = 0; lane < FRAGMENT_LANES && !reads; lane++)
        for (int half = 0; half < 2 * FRAGMENT_WORDS; half++) {
            const uint16_t bits = (uint16_t)(lanes[lane].registers[step->operands[1] + half / 2] >> 16 * (half % 2));
            memcpy(matrices[half / 2] + half_position(lane, half % 2, transposed), &bits, sizeof bits);
        }
    for (int lane = 0; lane < FRAGMENT_LANES; lane++) {
        const uint64_t address = cluster_address(lanes->block, lanes[lane].registers[step->operands[0]]);
        const Access access = {step, SPACE_SHARED, address, FRAGMENT_ROW_BYTES, FRAGMENT_ROW_BYTES, -1};
        uint8_t *row = matrices[lane / FRAGMENT_ROWS] + (size_t)(lane % FRAGMENT_ROWS) * FRAGMENT_ROW_BYTES;
        machine->thread = &lanes[lane]; /* for reports */
        if (reads)
            memcpy(row, races_read(machine, &actor, &access), FRAGMENT_ROW_BYTES);
        else
            races_write(machine, &actor, &access, row);
    }
    for (int lane = 0; lane < FRAGMENT_LANES && reads; lane++)
        for (int word = 0; word < FRAGMENT_WORDS; word++) {
            uint16_t halves[2];
            for (int half = 0; half < 2; half++)
                memcpy(&halves[half], matrices[word] + half_position(lane, half, transposed), HALF_BYTES);
            lanes[lane].registers[step->result + word] = halves[0] | (Scalar)halves[1] << 16;
        }
}

/* A row lies in the four lanes from `quad`: its first half in one register, its second in another. */
static void decode_quad(Machine *machine, Element element, const Thread *quad, uint32_t first, uint32_t second,
                        double *values) {
    uint32_t words[2 * QUAD];
    for (int q = 0; q < QUAD; q++) {
        words[q] = (uint32_t)quad[q].registers[first];
        words[QUAD + q] = (uint32_t)quad[q].registers[second];
    }
    products_decode_row(machine, element, (const uint8_t *)words, values, 1);
}

void fragments_multiply(Machine *machine, Thread *lanes, const Step *step) {
    const Element a_element = (Element)step->op->attributes[0], b_element = (Element)step->op->attributes[1];
    const int depth = PRODUCT_ROW_BYTES / element_bytes(a_element);
    double a[2 * FRAGMENT_ROWS][PRODUCT_ROW_BYTES], b[FRAGMENT_ROWS][PRODUCT_ROW_BYTES];
    const Thread *quad = lanes;
    for (int g = 0; g < FRAGMENT_ROWS; g++, quad += QUAD) {
        decode_quad(machine, a_element, quad, step->operands[0], step->operands[0] + 2, a[g]);
        decode_quad(machine, a_element, quad, step->operands[0] + 1, step->operands[0] + 3, a[FRAGMENT_ROWS + g]);
        decode_quad(machine, b_element, quad, step->operands[1], step->operands[1] + 1, b[g]);
    }
    for (int lane = 0; lane < FRAGMENT_LANES; lane++)
        for (int i = 0; i < FRAGMENT_WORDS; i++) {
            const double *row = a[lane / QUAD + FRAGMENT_ROWS * (i / 2)], *column = b[2 * (lane % QUAD) + i % 2];
            Scalar *registers = lanes[lane].registers;
            double sum = 0;
            for (int k = 0; k < depth; k++)
                sum += row[k] * column[k];
            registers[step->result + i] = products_accumulate(step->element, registers[step->operands[2] + i], sum);
        }
}
