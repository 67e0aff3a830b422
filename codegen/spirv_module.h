/* Writes the words of a SPIR-V module. Each section of the logical layout (SPIR-V specification, 2.4) grows by itself,
 * so a type, a constant or a capability is declared at its first use, and only if it is used. */
#ifndef TILEC_CODEGEN_SPIRV_MODULE_H
#define TILEC_CODEGEN_SPIRV_MODULE_H

#include "codegen/emit.h"

#include <spirv/unified1/spirv.h>

typedef VEC(uint32_t) Words;

/* A module defines one function. */
typedef enum {
    SECTION_CAPABILITIES,
    SECTION_EXTENSIONS,
    SECTION_IMPORTS,
    SECTION_ENTRY, /* the memory model and the entry point */
    SECTION_MODES,
    SECTION_DECORATIONS,
    SECTION_GLOBALS,
    SECTION_IMPORTED, /* functions */
    SECTION_PROLOGUE, /* the function up to the last of its variables */
    SECTION_BODY,
    SECTION_COUNT
} Section;

typedef struct {
    Context *context;
    SpirvFlavour flavour;
    int subgroup_size;
    Words sections[SECTION_COUNT];
    Words interface; /* the global variables */
    Map unique;      /* from an instruction without its id, to the id */
    uint32_t last_id;
    int blocks;
    uint32_t scalar_types[ELEMENT_COUNT];
    bool has_float[ELEMENT_COUNT];
    int name_word; /* where in SECTION_ENTRY the entry point's name starts */
} SpirvModule;

/* The two arguments that the functions below take for a list. */
#define WORDS(...) COUNT_OF(((const uint32_t[]){__VA_ARGS__})), ((const uint32_t[]){__VA_ARGS__})

uint32_t spirv_id(SpirvModule *module);
void spirv_put(SpirvModule *module, Section section, SpvOp opcode, int count, const uint32_t *words);
/* Lengthens the instruction that starts at word `start`, which is the last of its section. */
void spirv_extend(SpirvModule *module, Section section, int start, int count, const uint32_t *words);
void spirv_extend_with_string(SpirvModule *module, Section section, int start, const char *string);
/* An instruction in the body that has a result. Returns the id of that. */
uint32_t spirv_compute(SpirvModule *module, SpvOp opcode, uint32_t type, int count, const uint32_t *operands);

/* Each of these declares something once, however often it is called. */
void spirv_capability(SpirvModule *module, SpvCapability capability);
void spirv_extension(SpirvModule *module, const char *name);
/* `words` are those after the id. */
uint32_t spirv_declare_type(SpirvModule *module, SpvOp opcode, int count, const uint32_t *words);
/* Integers have no signedness, a ptr is a 64-bit integer and an sptr a 32-bit offset. */
uint32_t spirv_scalar_type(SpirvModule *module, Element element);
uint32_t spirv_type(SpirvModule *module, Type type);
/* The type of a shader's matrix's elements, which is a true bf16 where a scalar's is not. */
uint32_t spirv_component_type(SpirvModule *module, Element element);
/* The vector that stands for a matrix in a kernel. */
Type spirv_lane_share(const SpirvModule *module, Type matrix);
/* A function that the driver supplies. */
uint32_t spirv_import(SpirvModule *module, const char *name, uint32_t result, int count, const uint32_t *parameters);
uint32_t spirv_pointer_type(SpirvModule *module, SpvStorageClass storage, uint32_t pointee);
uint32_t spirv_constant(SpirvModule *module, Element element, Scalar bits);
uint32_t spirv_u32(SpirvModule *module, uint32_t value);
/* Where to keep the id of something that these words describe, the first being its opcode. It holds 0 at first. */
uint32_t *spirv_remembered(SpirvModule *module, int count, const uint32_t *words);

uint32_t spirv_variable(SpirvModule *module, SpvStorageClass storage, uint32_t type);

/* Joins the sections, and fails the context at `where` if SPIRV-Tools refuses the result. It is asked about a very
 * long one only with `must_validate`. */
Code spirv_finish(SpirvModule *module, Location where, bool must_validate);

#endif
