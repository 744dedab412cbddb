/* Links for a device, whose memory and whose ROM's functions are at addresses of its own.
 *
 *   cc -O2 -c firmware.c
 *   cc main.c $(pkg-config --cflags --libs graft) -o image
 *   ./image firmware.o firmware.bin */
#include <graft/graph.h>
#include <graft/image.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool find_in_rom(void *context, const char *symbol, uint64_t *address) {
  (void)context;
  *address = 0xf0000;
  return strcmp(symbol, "rom_print") == 0;
}

static bool save(const graft_module *module, const char *path) {
  graft_image image = {.size = sizeof image};
  uint64_t reset;
  if (!graft_image_get(module, &image) || !graft_image_lookup(module, "reset", &reset)) {
    fprintf(stderr, "the firmware does not define 'reset'\n");
    return false;
  }
  printf("load at 0x%" PRIx64 ", clear up to 0x%" PRIx64 ", start at 0x%" PRIx64 "\n", image.base,
         image.end, reset);
  size_t length = image.content_end - image.base;
  FILE *file = fopen(path, "wb");
  bool is_written = file && fwrite(image.bytes, 1, length, file) == length;
  if (file && fclose(file) == 0 && is_written)
    return true;
  perror(path);
  return false;
}

static bool link_firmware(graft_session *session, char **paths, graft_error **error) {
  graft_link *link = graft_link_new(session, NULL, error);
  if (!link)
    return false;
  graft_image_options options = {.size = sizeof options, .base = 0x100000, .resolver = find_in_rom};
  graft_link_stats stats = {.size = sizeof stats};
  graft_link_as_image(link, &options);
  graft_link_record_stats(link, &stats);
  graft_link_add_file(link, paths[0], 0);
  graft_module *module = graft_link_finish(link, error);
  if (!module)
    return false;
  printf("%" PRIu64 " calls go straight to the ROM\n", stats.bypassed_stubs);
  return save(module, paths[1]);
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s firmware.o firmware.bin\n", argv[0]);
    return 2;
  }
  graft_error *error = NULL;
  graft_session *session = graft_session_new(NULL, &error);
  bool succeeded = session && link_firmware(session, argv + 1, &error);
  if (error)
    fprintf(stderr, "%s\n", graft_error_message(error));
  graft_error_free(error);
  graft_session_free(session);
  return succeeded ? 0 : 1;
}
