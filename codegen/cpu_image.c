#include "codegen/cpu_image.h"

#include <elf.h>
#include <string.h>

typedef struct {
    Context *context;
    Location where;
    const char *object;
    const Elf64_Shdr *sections;
    int section_count;
    size_t *places; /* of each section in the image */
    char *image;
} Linker;

/* Unwind tables are loaded too, but nothing here would register them. */
static bool is_loaded(const Elf64_Shdr *section) {
    return section->sh_flags & SHF_ALLOC && section->sh_type != SHT_X86_64_UNWIND;
}

static const void *contents(const Linker *linker, const Elf64_Shdr *section) {
    return linker->object + section->sh_offset;
}

static size_t place_sections(Linker *linker) {
    size_t length = 0;
    for (int i = 0; i < linker->section_count; i++) {
        const Elf64_Shdr *section = &linker->sections[i];
        if (!is_loaded(section))
            continue;
        if (section->sh_flags & SHF_WRITE)
            context_fail(linker->context, linker->where, "the CPU code for this kernel has writable data");
        linker->places[i] = (size_t)round_up((int64_t)length, (int64_t)MAX(section->sh_addralign, 1));
        length = linker->places[i] + section->sh_size;
    }
    linker->image = context_allocate(linker->context, length, 1);
    for (int i = 0; i < linker->section_count; i++)
        if (is_loaded(&linker->sections[i]))
            memcpy(linker->image + linker->places[i], contents(linker, &linker->sections[i]),
                   linker->sections[i].sh_size);
    return length;
}

static const char *symbol_name(const Linker *linker, const Elf64_Shdr *table, const Elf64_Sym *symbol) {
    return (const char *)contents(linker, &linker->sections[table->sh_link]) + symbol->st_name;
}

static size_t symbol_place(const Linker *linker, const Elf64_Shdr *table, const Elf64_Sym *symbol) {
    if (symbol->st_shndx == SHN_UNDEF || symbol->st_shndx >= linker->section_count)
        context_fail(linker->context, linker->where, "the CPU code for this kernel needs the outside symbol `%s`",
                     symbol_name(linker, table, symbol));
    return linker->places[symbol->st_shndx] + symbol->st_value;
}

/* ORs into *word what the relocation asks for, or returns false. See the System V AMD64 ABI, "Relocation Types", and
 * "ELF for the Arm 64-bit Architecture", "Static AArch64 relocations". An image is mapped at the start of a page. */
static bool apply(unsigned type, size_t target, size_t place, uint32_t *word) {
    enum { PAGE_BITS = 12, IN_PAGE = (1 << PAGE_BITS) - 1, OFFSET_FIELD = 10 };
    const uint32_t pages = (uint32_t)((target >> PAGE_BITS) - (place >> PAGE_BITS));
    const uint32_t offset = target & IN_PAGE;
    switch (type) {
    case R_X86_64_PC32:
    case R_X86_64_PLT32:
    case R_AARCH64_PREL32: *word = (uint32_t)(target - place); return true;
    case R_AARCH64_ADR_PREL_PG_HI21: *word |= (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5; return true;
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: *word |= offset << OFFSET_FIELD; return true;
    case R_AARCH64_LDST16_ABS_LO12_NC: *word |= offset / 2 << OFFSET_FIELD; return true;
    case R_AARCH64_LDST32_ABS_LO12_NC: *word |= offset / 4 << OFFSET_FIELD; return true;
    case R_AARCH64_LDST64_ABS_LO12_NC: *word |= offset / 8 << OFFSET_FIELD; return true;
    case R_AARCH64_LDST128_ABS_LO12_NC: *word |= offset / 16 << OFFSET_FIELD; return true;
    default: return false;
    }
}

static void relocate(const Linker *linker, const Elf64_Shdr *section) {
    const Elf64_Shdr *table = &linker->sections[section->sh_link];
    const Elf64_Sym *symbols = contents(linker, table);
    const Elf64_Rela *relocations = contents(linker, section);
    for (size_t i = 0; i < section->sh_size / sizeof *relocations; i++) {
        const Elf64_Rela *relocation = &relocations[i];
        const size_t target = symbol_place(linker, table, &symbols[ELF64_R_SYM(relocation->r_info)]);
        const unsigned type = ELF64_R_TYPE(relocation->r_info);
        const size_t place = linker->places[section->sh_info] + relocation->r_offset;
        uint32_t word;
        memcpy(&word, linker->image + place, sizeof word);
        if (!apply(type, target + (size_t)relocation->r_addend, place, &word))
            context_fail(linker->context, linker->where, "the CPU code for this kernel has a relocation of type %u",
                         type);
        memcpy(linker->image + place, &word, sizeof word);
    }
}

Code cpu_image_link(Context *context, const void *object, const char *entry_name, Location where) {
    const Elf64_Ehdr *header = object;
    Linker linker = {.context = context,
                     .where = where,
                     .object = object,
                     .sections = (const void *)((const char *)object + header->e_shoff),
                     .section_count = header->e_shnum,
                     .places = NEW_ARRAY(context, size_t, header->e_shnum)};
    Code code = {.length = place_sections(&linker)};
    code.bytes = linker.image;
    for (int i = 0; i < linker.section_count; i++) {
        const Elf64_Shdr *section = &linker.sections[i];
        if (section->sh_type == SHT_RELA && is_loaded(&linker.sections[section->sh_info]))
            relocate(&linker, section);
        if (section->sh_type != SHT_SYMTAB)
            continue;
        const Elf64_Sym *symbols = contents(&linker, section);
        for (size_t j = 0; j < section->sh_size / sizeof *symbols; j++)
            if (!strcmp(symbol_name(&linker, section, &symbols[j]), entry_name))
                code.entry = symbol_place(&linker, section, &symbols[j]);
    }
    const char *names = contents(&linker, &linker.sections[header->e_shstrndx]);
    for (int i = 0; i < linker.section_count; i++)
        if (!strcmp(names + linker.sections[i].sh_name, ".debug_line"))
            code.lines = cpu_lines_read(context, contents(&linker, &linker.sections[i]), code.entry);
    return code;
}
