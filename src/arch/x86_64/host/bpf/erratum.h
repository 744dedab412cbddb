/* Intel's cores from Skylake to Comet Lake decode a 32-byte line afresh each time if a jump, with
 * the comparison fused to it, touches the line's end. There such a jump moves to the next line. On
 * any other processor the padding would only cost time. */
#ifndef GRAFT_ARCH_X86_64_HOST_BPF_ERRATUM_H
#define GRAFT_ARCH_X86_64_HOST_BPF_ERRATUM_H

enum erratum {
  ERRATUM_UNKNOWN,
  ERRATUM_ABSENT,
  ERRATUM_PRESENT,
};

/* The first link finds out, since cpuid is slow in a virtual machine. */
extern _Atomic enum erratum x86_jump_erratum __attribute__((visibility("hidden")));

#endif
