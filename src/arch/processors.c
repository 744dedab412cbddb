/* The processors that objects may be for, whether or not this build links them. */
#include "format/format.h"

const struct processor_name processor_names[] = {
    {"x86-64", 62, 0x01000007},
    {"AArch64", 183, 0x0100000c},
    {"BPF", 247, 0},
    {"RISC-V", 243, 0},
    {"PowerPC", 21, 0x01000012},
    {"IBM Z", 22, 0},
    {"LoongArch", 258, 0},
    {"MIPS", 8, 0},
    {0},
};
