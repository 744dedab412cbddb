/* __kconfig variables: the host's values, libbpf's defaults, and how a value suits a type. */
#include "backend/bpf/load.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

enum {
  LONGEST_VALUE = 1 << 16,
  LONGEST_NAME = 256,
};

static bool is_blank(char character) {
  return character == ' ' || character == '\t' || character == '\r';
}

/* Blank lines and comments add nothing. */
static bool add_line(graft_link *link, struct vm_request *request, const char *line, size_t length,
                     size_t number) {
  graft_graph *graph = graft_link_graph(link);
  for (; length && is_blank(*line); length--)
    line++;
  while (length && is_blank(line[length - 1]))
    length--;
  if (!length || *line == '#')
    return true;
  char *name = arena_string(graph->arena, line, length), *equals = name ? strchr(name, '=') : NULL;
  if (!name)
    return false;
  if (!equals || equals == name || !equals[1] || strcspn(name, " \t") < (size_t)(equals - name))
    return error_set(&graph->error, GRAFT_ERROR_USAGE,
                     "line %zu of the kernel configuration is not NAME=VALUE: %.*s", number,
                     LONGEST_NAME, name);
  *equals++ = '\0';
  struct host_variable setting = {name, {(const uint8_t *)equals, strlen(equals)}};
  return VECTOR_PUSH(graph->arena, &request->kconfig, setting);
}

bool graft_bpf_add_kconfig(graft_link *link, const char *text) {
  struct vm_request *request = vm_request_of(link, text ? NULL : "a configuration cannot be NULL");
  if (!request)
    return false;
  if (!strncmp(text, "\xef\xbb\xbf", 3)) /* a byte order mark */
    text += 3;
  for (size_t number = 1; *text; number++) {
    size_t length = strcspn(text, "\n");
    if (!add_line(link, request, text, length, number))
      return false;
    text += length + (text[length] == '\n');
  }
  return true;
}

/* As libbpf reads it. Debian's kernels have their true version only in uname's longer text. */
static unsigned long running_kernel_version(void) {
  struct utsname system = {0};
  uname(&system);
  char *at = strstr(system.version, "Debian ");
  at = at ? at + strlen("Debian ") : system.release;
  unsigned long version = 0;
  for (int i = 0; i < 3; i++) {
    version = version << 8 | min_u64(strtoul(at, &at, 10), UINT8_MAX);
    at += *at == '.';
  }
  return version;
}

/* NULL if nothing gives one. */
static const char *text_of(const struct vm_request *request, const char *name, char number[24]) {
  for (uint32_t i = request->kconfig.count; i-- > 0;)
    if (!strcmp(request->kconfig.items[i].name, name))
      return (const char *)request->kconfig.items[i].value.data;
  if (!strcmp(name, "LINUX_HAS_BPF_COOKIE") || !strcmp(name, "LINUX_HAS_SYSCALL_WRAPPER"))
    return "1";
  if (strcmp(name, "LINUX_KERNEL_VERSION") != 0)
    return NULL;
  snprintf(number, 24, "%lu", running_kernel_version());
  return number;
}

/* These return NULL, or the kind of value that the type needs. */
static const char *convert_string(const char *text, uint8_t *value, size_t size) {
  size_t length = strlen(text);
  if (length < 2 || text[0] != '"' || text[length - 1] != '"')
    return "a string in double quotes";
  memcpy(value, text + 1, min_u64(length - 2, size - 1));
  return NULL;
}

/* A bool takes y or n, libbpf's tristate enum also m, and a char the letter itself. */
static const char *convert_scalar(const char *text, struct btf_type type, uint8_t *value,
                                  size_t size) {
  bool is_bool = type.kind == BTF_INT && (load32(type.data) & BTF_INT_BOOL);
  const char *wanted = btf_is_enum(type) ? "y, m or n" : is_bool ? "y or n" : "a number that fits";
  const char *letter = text[1] ? NULL : strchr("nym", text[0]);
  if (letter) {
    if (!btf_is_enum(type) && (size != 1 || (is_bool && *letter == 'm')))
      return wanted;
    value[0] = btf_is_enum(type) || is_bool ? (*letter == 'y') + 2 * (*letter == 'm') : *letter;
    return NULL;
  }
  char *end = NULL;
  errno = 0;
  uint64_t number = strtoull(text, &end, 0);
  unsigned bits = is_bool ? 1 : 8 * size;
  uint64_t lowest = btf_is_signed(type) && bits < 64 ? -((uint64_t)1 << (bits - 1)) : 0;
  if (errno || *end || btf_is_enum(type) || (bits < 64 && (number - lowest) >> bits))
    return wanted;
  memcpy(value, &number, size);
  return NULL;
}

bool kconfig_value(const struct loader *loader, const char *name, graft_bpf_type declared,
                   bool is_weak, struct bytes *value) {
  graft_graph *graph = loader->graph;
  struct btf_type type = btf_plain_type(declared.btf, declared.id);
  uint32_t size = btf_size(declared.btf, declared.id);
  bool is_string = type.kind == BTF_ARRAY && size == btf_element_count(type);
  bool is_scalar = (type.kind == BTF_INT || btf_is_enum(type)) && size <= 8;
  if (!size || size > LONGEST_VALUE || (!is_string && !is_scalar))
    return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
                     "the __kconfig variable '%s' must be a bool, a tristate, an integer or an "
                     "array of char",
                     name);
  char number[24];
  const char *text = text_of(loader->request, name, number);
  if (!text && !is_weak)
    return true;
  uint8_t *bytes = arena_array(graph->arena, size, 1, 0);
  *value = (struct bytes){bytes, size};
  if (!bytes || !text)
    return bytes;
  const char *wanted =
      is_string ? convert_string(text, bytes, size) : convert_scalar(text, type, bytes, size);
  return !wanted || error_set(&graph->error, GRAFT_ERROR_USAGE,
                              "the __kconfig variable '%s' needs %s, and its value is %.*s", name,
                              wanted, LONGEST_NAME, text);
}
