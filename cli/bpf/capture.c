#include "bpf/capture.h"

#include "report.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>

/* The part of libpcap's interface that is used here, so that building graft needs no header. */
enum {
  PCAP_ERROR_BYTES = 256,
  PCAP_END_OF_FILE = -2,
  PCAP_NANOSECONDS = 1,
  LINK_ETHERNET = 1,
  LONGEST_PACKET = 262144,
};

struct packet_header {
  struct timeval time;
  uint32_t captured, length;
};

static struct {
  void *(*fopen_offline_with_tstamp_precision)(FILE *file, unsigned precision, char *error);
  int (*next_ex)(void *capture, struct packet_header **header, const uint8_t **bytes);
  const char *(*geterr)(void *capture);
  int (*datalink)(void *capture);
  const char *(*datalink_val_to_name)(int link_type);
  void *(*open_dead)(int link_type, int longest_packet);
  void *(*dump_fopen)(void *capture, FILE *file);
  void (*dump)(void *dumper, const struct packet_header *header, const uint8_t *bytes);
} pcap;

static const char *input_name, *output_name;
static void *input, *output_format, *dumper;
static FILE *output;

/* Debian has kept an older name for the library than everyone else. */
static void open_libpcap(void) {
  void *library = dlopen("libpcap.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (!library)
    library = require_library("libpcap.so.0.8", "--pcap");
#define BIND(name) *(void **)&pcap.name = require_function(library, "pcap_" #name)
  BIND(fopen_offline_with_tstamp_precision);
  BIND(next_ex);
  BIND(geterr);
  BIND(datalink);
  BIND(datalink_val_to_name);
  BIND(open_dead);
  BIND(dump_fopen);
  BIND(dump);
}

static void open_output(FILE *input_file, const char *path) {
  struct stat read, written;
  if (fstat(fileno(input_file), &read) == 0 && stat(path, &written) == 0 &&
      read.st_dev == written.st_dev && read.st_ino == written.st_ino)
    fail_misused("--pcap-out would overwrite %s, which --pcap reads", path);
  output_name = path;
  output = create_file(path);
  output_format = pcap.open_dead(pcap.datalink(input), LONGEST_PACKET);
  dumper = output_format ? pcap.dump_fopen(output_format, output) : NULL;
  if (!dumper)
    fail("cannot write %s: %s", path, output_format ? pcap.geterr(output_format) : strerror(errno));
}

void open_capture(const char *path, const char *output_path, bool needs_ethernet) {
  char error[PCAP_ERROR_BYTES];
  FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
  if (!file)
    fail("cannot open %s: %s", path, strerror(errno));
  open_libpcap();
  input_name = path;
  input = pcap.fopen_offline_with_tstamp_precision(file, PCAP_NANOSECONDS, error);
  if (!input)
    fail("%s is not a capture that libpcap reads: %s\n  give a pcap or pcapng file that is not "
         "compressed, or one bare packet with --data",
         path, error);
  if (needs_ethernet && pcap.datalink(input) != LINK_ETHERNET) {
    const char *name = pcap.datalink_val_to_name(pcap.datalink(input));
    fail("%s has the link type %s, and the program takes Ethernet frames\n  capture on one "
         "Ethernet interface, and not on 'any' or a tunnel",
         path, name ? name : "of an unknown number");
  }
  if (output_path)
    open_output(file, output_path);
}

bool read_packet(struct packet *packet) {
  struct packet_header *header = NULL;
  int status = pcap.next_ex(input, &header, &packet->bytes);
  if (status == PCAP_END_OF_FILE)
    return false;
  packet->number++;
  if (status != 1) {
    fflush(stdout);
    fail("%s: packet %zu is damaged: %s", input_name, packet->number, pcap.geterr(input));
  }
  packet->nanoseconds = (uint64_t)header->time.tv_sec * 1000000000 + (uint64_t)header->time.tv_usec;
  packet->size = header->captured;
  packet->missing = header->length > header->captured ? header->length - header->captured : 0;
  return true;
}

void write_packet(const struct packet *packet) {
  struct packet_header header = {
      .time = {(time_t)(packet->nanoseconds / 1000000000),
               (suseconds_t)(packet->nanoseconds % 1000000000 / 1000)},
      .captured = (uint32_t)packet->size,
      .length = (uint32_t)(packet->size + packet->missing),
  };
  if (dumper)
    pcap.dump(dumper, &header, packet->bytes);
}

void close_capture(void) {
  if (output)
    finish_file(output, output_name);
}
