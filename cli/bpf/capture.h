/* Reading and writing packet captures, through libpcap. */
#ifndef GRAFT_CLI_BPF_CAPTURE_H
#define GRAFT_CLI_BPF_CAPTURE_H

#include "support.h"

struct packet {
  size_t number; /* from 1, as Wireshark counts */
  uint64_t nanoseconds;
  const uint8_t *bytes; /* until the next is read */
  size_t size;
  size_t missing; /* the bytes that the capture cut off */
};

/* Opens a pcap or pcapng file, and a pcap file to write unless `output_path` is NULL. */
void open_capture(const char *path, const char *output_path, bool needs_ethernet);

/* Advances *packet, which starts as all zeros. False at the end. */
bool read_packet(struct packet *packet);
void write_packet(const struct packet *packet);
void close_capture(void);

#endif
