/* Linking for another processor. Both links run natively, so no emulator is timed. */
#include "harness/bench.h"

#include <graft/image.h>
#include <stdio.h>

/* Far enough from the image that calls go through stubs. */
static bool resolve_far_away(void *context, const char *symbol, uint64_t *address) {
  (void)context;
  (void)symbol;
  *address = (uint64_t)1 << 40;
  return true;
}

struct image_link {
  graft_session *session;
  struct file object;
};

static void link_image(void *context) {
  const struct image_link *self = context;
  graft_error *error;
  graft_link *link = graft_link_new(self->session, NULL, &error);
  graft_link_as_image(link, &(graft_image_options){.size = sizeof(graft_image_options),
                                                   .base = 0x400000,
                                                   .resolver = resolve_far_away});
  graft_link_add(link, self->object.path, self->object.bytes, self->object.size, 0);
  graft_module *module = graft_link_finish(link, &error);
  check(error);
  graft_unload(module, &error);
  check(error);
}

static struct image_link sqlite_for(graft_session *session, const char *root,
                                    const char *processor) {
  return (struct image_link){
      session,
      make_input(text("sqlite-%s.o", processor),
                 "ld.lld-22 -r --whole-archive %s/usr/lib/%s-linux-gnu/libsqlite3.a -o $OUT", root,
                 processor)};
}

SUITE(aarch64_image, "Debian's SQLite as an image, for AArch64 and for x86-64") {
  graft_error *error;
  graft_session *session = graft_session_new(NULL, &error);
  check(error);
  struct image_link x86 = sqlite_for(session, "", "x86_64");
  struct image_link arm =
      sqlite_for(session, "\"$(\"$SOURCE_ROOT/tests/aarch64/fetch\" sysroot)\"", "aarch64");
  struct trial trials[] = {{"x86-64", link_image, .context = &x86},
                           {"AArch64", link_image, .context = &arm}};
  time_trials(trials, COUNT(trials));
  for (size_t i = 0; i < COUNT(trials); i++)
    printf("  %-10s %s\n", trials[i].name, show_seconds(trials[i].seconds));
  expect_at_most("AArch64's time against x86-64's", trials[1].seconds / trials[0].seconds, 1.3,
                 "x");
}
