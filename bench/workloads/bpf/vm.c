/* A stack machine with a switch for its dispatch. Its bytecode counts Collatz steps. */
#include "types.h"

/* clang-format off */
enum { HALT, PUSH, LOAD, STORE, ADD, SUB, MUL, AND, OR, XOR, SHL, SHR, LESS, EQUAL, DUP, DROP, JUMP,
       JUMP_IF };
enum { START, VALUE, STEPS, LIMIT };
enum { OUTER = 0, INNER = 4, ODD = 33, NEXT = 44, COUNT = 24 };

/* Not constant, so that the compiler cannot see the program. */
u8 bytecode[] = {
    /*  0 */ LOAD, START, STORE, VALUE,
    /*  4 */ LOAD, VALUE, PUSH, 2, LESS, JUMP_IF, NEXT,
    /* 11 */ LOAD, VALUE, DUP, PUSH, 1, AND, JUMP_IF, ODD,
    /* 19 */ PUSH, 1, SHR, STORE, VALUE,
    /* 24 */ LOAD, STEPS, PUSH, 1, ADD, STORE, STEPS, JUMP, INNER,
    /* 33 */ PUSH, 3, MUL, PUSH, 1, ADD, STORE, VALUE, JUMP, COUNT, HALT,
    /* 44 */ LOAD, START, PUSH, 1, ADD, DUP, STORE, START, LOAD, LIMIT, LESS, JUMP_IF, OUTER,
    /* 57 */ LOAD, STEPS, HALT,
};

u64 run(const u8 *data, u64 size) {
  u64 variables[4] = {[START] = 1, [LIMIT] = size / 64};
  u64 stack[16], *top = stack;
  for (const u8 *next = bytecode;;) {
    switch (*next++) {
    case HALT: return top[-1];
    case PUSH: *top++ = *next++; break;
    case LOAD: *top++ = variables[*next++]; break;
    case STORE: variables[*next++] = *--top; break;
    case ADD: top--; top[-1] += top[0]; break;
    case SUB: top--; top[-1] -= top[0]; break;
    case MUL: top--; top[-1] *= top[0]; break;
    case AND: top--; top[-1] &= top[0]; break;
    case OR: top--; top[-1] |= top[0]; break;
    case XOR: top--; top[-1] ^= top[0]; break;
    case SHL: top--; top[-1] <<= top[0]; break;
    case SHR: top--; top[-1] >>= top[0]; break;
    case LESS: top--; top[-1] = top[-1] < top[0]; break;
    case EQUAL: top--; top[-1] = top[-1] == top[0]; break;
    case DUP: top[0] = top[-1]; top++; break;
    case DROP: top--; break;
    case JUMP: next = bytecode + *next; break;
    case JUMP_IF: next = *--top ? bytecode + *next : next + 1; break;
    default: return 0;
    }
  }
}
