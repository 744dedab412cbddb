/* What lookups.c shares with the suite that runs it. */
#ifndef GRAFT_BENCH_WORKLOADS_BPF_LOOKUPS_H
#define GRAFT_BENCH_WORKLOADS_BPF_LOOKUPS_H

#include "types.h"

enum {
  TABLE_SIZE = 1024,
  IPV4_TYPE = 0x0008, /* in network order */
  DROP = 1,
  PASS = 2,
};

enum {
  TYPE_OFFSET = 12,
  ETHERNET_BYTES = 14,
};

/* IPv4 and the ports. Like the kernel's struct iphdr, it is used wherever it lies. */
struct headers {
  u8 before_addresses[12];
  u32 source, destination;
  u16 source_port, destination_port;
};

struct service {
  u32 address, port;
};

#endif
