#include "harness/links.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static void run_natively(void *result, const void *context) {
  (void)context;
  struct workload *workload = result;
  void *library = dlopen_linker.load(NULL, workload);
  workload->entry_result = ((entry_function)dlopen_linker.lookup(NULL, library, "entry"))();
  entry_function verify = (entry_function)dlopen_linker.lookup(NULL, library, "verify");
  workload->has_verify = verify != NULL;
  workload->verify_result = verify ? verify() : 0;
}

static void find_imports(struct workload *workload) {
  const char *path = workload->object.path;
  struct file names = make_input(text("%s.imports", path), "nm -uj %s > $OUT", path);
  workload->imports = calloc(names.size + 1, sizeof *workload->imports);
  if (!workload->imports)
    fail("out of memory");
  for (char *name = strtok(names.bytes, "\n"); name; name = strtok(NULL, "\n")) {
    void *address = dlsym(RTLD_DEFAULT, name);
    if (address)
      workload->imports[workload->import_count++] = (struct import){name, address};
  }
}

/* -Bsymbolic spares the dynamic loader the lookups that a JIT linker does not make either. */
struct workload make_workload(struct file object) {
  struct workload workload = {.object = object, .library = text("./%s.so", object.path)};
  free(
      make_input(workload.library, "gcc -shared -Wl,-Bsymbolic %s -lm -o $OUT", object.path).bytes);
  in_child(run_natively, NULL, &workload, sizeof workload);
  find_imports(&workload);
  return workload;
}

struct workload small_workload(void) {
  return make_workload(make_input("small.o", "gcc -O2 -fPIC -c \"$WORKLOADS/small.c\" -o $OUT"));
}

struct workload sqlite_workload(void) {
  return make_workload(make_input(
      "sqlite.o", "gcc -O2 -fPIC -c \"$WORKLOADS/sqlite.c\" -o query.o && "
                  "ld -r query.o --whole-archive $(gcc -print-file-name=libsqlite3.a) -o $OUT"));
}

struct workload functions_workload(int count) {
  return make_workload(make_input(text("functions-%d.o", count),
                                  "\"$WORKLOADS/generate-functions\" %d | "
                                  "gcc -O1 -fPIC -ffunction-sections -x c -c - -o $OUT",
                                  count));
}
