/* The machine code of a stack machine. The top of its stack is the result register, and the rest is
 * the processor's stack, in steps of 16 bytes so that it is always aligned for a call. */
#ifndef TEMPLATES_H
#define TEMPLATES_H

#include <graft/aarch64.h>

enum operation {
  ENTER,
  LEAVE,
  LOAD_ARGUMENT,
  LOAD_NUMBER,
  PUSH,
  POP,
  ADD,
  SUBTRACT,
  MULTIPLY,
  LESS,
  CALL,
  JUMP,
  JUMP_IF_ZERO,
};

struct template {
  const void *code;
  size_t size;
  graft_edge operand; /* all but the target */
};

#ifdef __x86_64__

#define CODE(bytes) bytes, sizeof(bytes) - 1
static const struct template templates[] = {
    /* endbr64; push %rbp; mov %rsp, %rbp; push %rdi; push %rdi */
    [ENTER] = {CODE("\xf3\x0f\x1e\xfa\x55\x48\x89\xe5\x57\x57"), {0}},
    [LEAVE] = {CODE("\xc9\xc3"), {0}},                 /* leave; ret */
    [LOAD_ARGUMENT] = {CODE("\x48\x8b\x45\xf8"), {0}}, /* mov -8(%rbp), %rax */
    /* movabs $number, %rax */
    [LOAD_NUMBER] = {CODE("\x48\xb8\0\0\0\0\0\0\0\0"), {GRAFT_EDGE_POINTER64, .offset = 2}},
    [PUSH] = {CODE("\x50\x50"), {0}},             /* push %rax; push %rax */
    [POP] = {CODE("\x48\x89\xc1\x58\x58"), {0}},  /* mov %rax, %rcx; pop %rax; pop %rax */
    [ADD] = {CODE("\x48\x01\xc8"), {0}},          /* add %rcx, %rax */
    [SUBTRACT] = {CODE("\x48\x29\xc8"), {0}},     /* sub %rcx, %rax */
    [MULTIPLY] = {CODE("\x48\x0f\xaf\xc1"), {0}}, /* imul %rcx, %rax */
    /* cmp %rcx, %rax; setl %al; movzbl %al, %eax */
    [LESS] = {CODE("\x48\x39\xc8\x0f\x9c\xc0\x0f\xb6\xc0"), {0}},
    /* mov %rax, %rdi; call function */
    [CALL] = {CODE("\x48\x89\xc7\xe8\0\0\0\0"), {GRAFT_X86_BRANCH32, .offset = 4, .addend = -4}},
    [JUMP] = {CODE("\xe9\0\0\0\0"), {GRAFT_X86_BRANCH32, .offset = 1, .addend = -4}},
    /* test %rax, %rax; jz label */
    [JUMP_IF_ZERO] = {CODE("\x48\x85\xc0\x0f\x84\0\0\0\0"),
                      {GRAFT_X86_BRANCH32, .offset = 5, .addend = -4}},
};

#elif defined __aarch64__

#define CODE(...) (const uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__})
static const struct template templates[] = {
    /* bti c; stp x29, x30, [sp, #-16]!; mov x29, sp; str x0, [sp, #-16]! */
    [ENTER] = {CODE(0xd503245f, 0xa9bf7bfd, 0x910003fd, 0xf81f0fe0), {0}},
    /* mov sp, x29; ldp x29, x30, [sp], #16; ret */
    [LEAVE] = {CODE(0x910003bf, 0xa8c17bfd, 0xd65f03c0), {0}},
    [LOAD_ARGUMENT] = {CODE(0xf85f03a0), {0}}, /* ldur x0, [x29, #-16] */
    /* ldr x0, .+8; b .+12; .quad number */
    [LOAD_NUMBER] = {CODE(0x58000040, 0x14000003, 0, 0), {GRAFT_EDGE_POINTER64, .offset = 8}},
    [PUSH] = {CODE(0xf81f0fe0), {0}},             /* str x0, [sp, #-16]! */
    [POP] = {CODE(0xaa0003e1, 0xf84107e0), {0}},  /* mov x1, x0; ldr x0, [sp], #16 */
    [ADD] = {CODE(0x8b010000), {0}},              /* add x0, x0, x1 */
    [SUBTRACT] = {CODE(0xcb010000), {0}},         /* sub x0, x0, x1 */
    [MULTIPLY] = {CODE(0x9b017c00), {0}},         /* mul x0, x0, x1 */
    [LESS] = {CODE(0xeb01001f, 0x9a9fa7e0), {0}}, /* cmp x0, x1; cset x0, lt */
    [CALL] = {CODE(0x94000000), {.kind = GRAFT_AARCH64_CALL26}},
    [JUMP] = {CODE(0x14000000), {.kind = GRAFT_AARCH64_JUMP26}},
    [JUMP_IF_ZERO] = {CODE(0xb4000000), {.kind = GRAFT_AARCH64_CONDBR19}}, /* cbz x0, label */
};

#endif
#endif
