/* The layout follows the System V ABI's chapter on object files. The data holds no address, so nothing is relocated. */
#include "tools/elf_object.h"

#include <elf.h>
#include <string.h>

enum { SECTION_NULL, SECTION_DATA, SECTION_STACK_NOTE, SECTION_SYMBOLS, SECTION_NAMES, SECTION_COUNT };
enum { ALIGNMENT = 8 };

static uint32_t add_name(Context *context, Text *names, const char *name) {
    const size_t offset = names->length;
    text_append(context, names, name, strlen(name) + 1);
    return (uint32_t)offset;
}

/* Returns the offset. */
static size_t append_aligned(Context *context, Text *file, const void *bytes, size_t length) {
    static const char padding[ALIGNMENT] = {0};
    text_append(context, file, padding, -file->length % ALIGNMENT);
    const size_t offset = file->length;
    text_append(context, file, bytes, length);
    return offset;
}

Text elf_object_write(Context *context, uint16_t machine, const char *symbol, Text contents) {
    Text names = {0};
    add_name(context, &names, "");
    const uint64_t length = contents.length;
    const Elf64_Sym symbols[] = {{0},
                                 {.st_name = add_name(context, &names, symbol),
                                  .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT),
                                  .st_shndx = SECTION_DATA,
                                  .st_size = sizeof length + length}};
    Elf64_Shdr sections[SECTION_COUNT] = {
        [SECTION_DATA] = {.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC, .sh_size = symbols[1].st_size},
        /* Without this empty section, linkers make the program's stack executable. */
        [SECTION_STACK_NOTE] = {.sh_type = SHT_PROGBITS},
        /* sh_info is the index of the first global symbol. */
        [SECTION_SYMBOLS] = {.sh_type = SHT_SYMTAB,
                             .sh_size = sizeof symbols,
                             .sh_link = SECTION_NAMES,
                             .sh_info = 1,
                             .sh_entsize = sizeof symbols[0]},
        [SECTION_NAMES] = {.sh_type = SHT_STRTAB},
    };
    static const char *const section_names[SECTION_COUNT] = {"", ".rodata", ".note.GNU-stack", ".symtab", ".strtab"};
    for (int i = SECTION_DATA; i < SECTION_COUNT; i++) {
        sections[i].sh_name = add_name(context, &names, section_names[i]);
        sections[i].sh_addralign = ALIGNMENT;
    }
    sections[SECTION_NAMES].sh_size = names.length;

    Elf64_Ehdr header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                         .e_type = ET_REL,
                         .e_machine = machine,
                         .e_version = EV_CURRENT,
                         .e_ehsize = sizeof header,
                         .e_shentsize = sizeof sections[0],
                         .e_shnum = SECTION_COUNT,
                         .e_shstrndx = SECTION_NAMES};
    Text file = {0};
    text_append(context, &file, &header, sizeof header);
    sections[SECTION_DATA].sh_offset = append_aligned(context, &file, &length, sizeof length);
    text_append(context, &file, contents.bytes, contents.length);
    sections[SECTION_SYMBOLS].sh_offset = append_aligned(context, &file, symbols, sizeof symbols);
    sections[SECTION_NAMES].sh_offset = append_aligned(context, &file, names.bytes, names.length);
    header.e_shoff = append_aligned(context, &file, sections, sizeof sections);
    memcpy(file.bytes, &header, sizeof header);
    return file;
}
