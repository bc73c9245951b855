/* Reads machine code just far enough to see whether it loads %gridid from the constant bank. */
#include <elf.h>
#include <string.h>

#include "shared.h"

enum { INSTRUCTION_BYTES = 16, GRID_ID_BYTES = 8 };
/* In an instruction's first word. A constant operand is a bank above a 16-bit offset. */
enum { OPCODE_MASK = 0xfff, FORM_SHIFT = 9, CONSTANT_SHIFT = 38, CONSTANT_BITS = 21 };
enum { FORM_THIRD_IS_CONSTANT = 3, FORM_SECOND_IS_CONSTANT = 5 };
/* LDCU, from sm_100 on, whose offset has one more bit. */
enum { UNIFORM_LOAD = 0x7ac };

/* Where the driver puts it in bank 0, or 0 if that is not known. */
static unsigned grid_id_offset(const Elf64_Ehdr *header) {
    enum { FIRST_WIDE_ABI = 8 };
    unsigned shift = header->e_ident[EI_ABIVERSION] >= FIRST_WIDE_ABI ? 8 : 0;
    unsigned major = (header->e_flags >> shift & 0xff) / 10;
    return major >= 7 && major <= 9 ? 0x30 : major >= 10 && major <= 12 ? 0x140 : 0;
}

static int reads_constant(uint64_t instruction, unsigned offset) {
    unsigned opcode = instruction & OPCODE_MASK, form = opcode >> FORM_SHIFT;
    unsigned extra_bits = opcode == UNIFORM_LOAD;
    uint64_t operand =
        instruction >> (CONSTANT_SHIFT - extra_bits) & ((1U << (CONSTANT_BITS + extra_bits)) - 1);
    return operand - offset < GRID_ID_BYTES &&
           (form == FORM_THIRD_IS_CONSTANT || form == FORM_SECOND_IS_CONSTANT);
}

static int section_reads_constant(const char *code, size_t size, unsigned offset) {
    for (size_t at = 0; size - at >= INSTRUCTION_BYTES; at += INSTRUCTION_BYTES) {
        uint64_t instruction;
        memcpy(&instruction, code + at, sizeof instruction);
        if (reads_constant(instruction, offset))
            return 1;
    }
    return 0;
}

static int fits(uint64_t start, uint64_t bytes, size_t size) {
    return start <= size && bytes <= size - start;
}

static int cubin_may_read_grid_id(const char *cubin, size_t size) {
    Elf64_Ehdr header;
    memcpy(&header, cubin, sizeof header);
    unsigned offset = grid_id_offset(&header);
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || !offset || !header.e_shnum ||
        !fits(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr), size))
        return 1;
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr section;
        memcpy(&section, cubin + header.e_shoff + i * sizeof section, sizeof section);
        if (section.sh_flags & SHF_EXECINSTR &&
            (!fits(section.sh_offset, section.sh_size, size) ||
             section_reads_constant(cubin + section.sh_offset, section.sh_size, offset)))
            return 1;
    }
    return 0;
}

static int contains(const char *text, size_t size, const char *word) {
    return memmem(text, size, word, strlen(word)) != NULL;
}

int apex_may_read_grid_id(const char *code, size_t size) {
    if (size >= sizeof(Elf64_Ehdr) && memcmp(code, ELFMAG, SELFMAG) == 0)
        return cubin_may_read_grid_id(code, size);
    return !contains(code, size, ".version") || contains(code, size, "%gridid");
}
