/* What darwin.c and darwin_adapters.S must agree on. */
#ifndef GRAFT_ARCH_AARCH64_HOST_DARWIN_ADAPTERS_H
#define GRAFT_ARCH_AARCH64_HOST_DARWIN_ADAPTERS_H

/* NOLINTBEGIN(modernize-macro-to-enum): the assembler needs them */
#define ADAPTER_COUNT 1024
#define ADAPTER_ENTRY_BYTES 12
#define ADAPTER_RECORD_LOG2 5
#define ADAPTER_KIND_OFFSET 8
#define ADAPTER_RETURNS_THIS 1
/* NOLINTEND(modernize-macro-to-enum) */

#endif
