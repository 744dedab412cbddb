#include "session/session.h"
#include "support/fuzz.h"

#include <graft/image.h>
#include <stdlib.h>

static struct bytes thin_member;
static size_t bytes_held;

/* The build sends the library's calls here. */
__typeof__(inputs_read_member) __wrap_inputs_read_member;

bool __wrap_inputs_read_member(struct link *link, const char *path, struct bytes *bytes) {
  (void)link, (void)path;
  *bytes = thin_member;
  return true;
}

static void require(bool condition, const char *rule) {
  if (!condition) {
    fprintf(stderr, "broken rule: %s\n", rule);
    abort();
  }
}

static void *allocate(void *context, size_t size) {
  (void)context;
  bytes_held += size;
  return malloc(size);
}

static void release(void *context, void *memory, size_t size) {
  (void)context;
  bytes_held -= size;
  free(memory);
}

/* A name's first letter decides whether it is missing, out of 32 bits' reach, or within it. */
static void *resolve(void *context, const char *symbol) {
  (void)context;
  static char near[16];
  if (symbol[0] == 'u')
    return NULL;
  return symbol[0] == 'f' ? (void *)0x10000 : near;
}

static bool resolve_for_image(void *context, const char *symbol, uint64_t *address) {
  void *found = resolve(context, symbol);
  *address = (uint32_t)(uintptr_t)found;
  return found;
}

static void check_message(const graft_error *error) {
  const unsigned char *text = (const unsigned char *)graft_error_message(error);
  require(*text, "a failure has a message");
  for (; *text; text++)
    require(*text >= ' ' || *text == '\n', "a message has no control characters");
}

static void use_native_module(graft_session *session, graft_module *module) {
  graft_location location = {.size = sizeof location};
  if (graft_symbolize(session, graft_lookup(module, "main"), &location))
    require(location.module == module, "an address belongs to the only module");
}

static graft_link *start_link(graft_session *session, const struct recipe *recipe) {
  graft_link_options options = {.size = sizeof options,
                                .flags = recipe->link_flags | GRAFT_LINK_DEFER_START};
  graft_image_options image = {sizeof image, .base = 0x400000, .resolver = resolve_for_image};
  graft_link *link = graft_link_new(session, &options, NULL);
  if (recipe->is_image)
    graft_link_as_image(link, &image);
  if (recipe->root)
    graft_link_add_root(link, recipe->root);
  if (recipe->bpf_code.size)
    graft_bpf_add_code(link, "main", recipe->bpf_code.data, recipe->bpf_code.size);
  return link;
}

struct outcome {
  bool has_run_bpf;
  char *transcript; /* the caller frees it */
  size_t size;
};

static struct outcome link_once(const struct recipe *recipe, const struct bytes *inputs,
                                size_t count, uint64_t bpf_flags) {
  struct outcome outcome = {0};
  FILE *transcript = open_memstream(&outcome.transcript, &outcome.size);
  graft_session_options options = {
      .size = sizeof options,
      .flags =
          recipe->session_flags | (recipe->uses_process ? 0 : GRAFT_SESSION_NO_PROCESS_SYMBOLS),
      .resolver = recipe->uses_process ? NULL : resolve,
      .allocate = allocate,
      .release = release,
      .memory_limit = MEMORY_LIMIT,
  };
  graft_session *session = graft_session_new(&options, NULL);
  graft_link *link = start_link(session, recipe);
  if (!recipe->is_plain)
    configure_bpf(link, bpf_flags, transcript);
  thin_member = recipe->thin_member;
  for (size_t i = 0; i < count; i++)
    graft_link_add(link, "input", inputs[i].data, inputs[i].size, recipe->input_flags);

  graft_error *error;
  graft_module *module = graft_link_finish(link, &error);
  require(!module != !error, "a link gives either a module or an error");
  if (!module)
    check_message(error);
  else if (graft_module_is_bpf(module))
    outcome.has_run_bpf = use_bpf_module(module, transcript);
  else
    use_native_module(session, module);
  graft_error_free(error);
  graft_session_free(session);
  require(!bytes_held, "a session gives back all that it took");
  fclose(transcript);
  return outcome;
}

void link_inputs(const struct recipe *recipe, const struct bytes *inputs, size_t count) {
  struct outcome compiled = link_once(recipe, inputs, count, 0);
  if (compiled.has_run_bpf) {
    struct outcome interpreted = link_once(recipe, inputs, count, GRAFT_BPF_INTERPRET);
    bool is_same = compiled.size == interpreted.size &&
                   memcmp(compiled.transcript, interpreted.transcript, compiled.size) == 0;
    if (!is_same)
      fprintf(stderr, "compiled:\n%sinterpreted:\n%s", compiled.transcript, interpreted.transcript);
    require(is_same, "both BPF engines give the same text, result and memory");
    free(interpreted.transcript);
    /* It traps earlier, so there is nothing to compare. */
    free(link_once(recipe, inputs, count, GRAFT_BPF_STRICT).transcript);
  }
  free(compiled.transcript);
}

void link_object(struct bytes object, struct recipe recipe) {
  link_inputs(&recipe, &object, 1);
  recipe.link_flags |= GRAFT_LINK_GC_SECTIONS;
  recipe.root = "main";
  link_inputs(&recipe, &object, 1);
}
