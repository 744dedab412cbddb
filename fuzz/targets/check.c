/* An input is the text after "jitlink-check:". */
#include "check/expression.h"

#include <stdlib.h>
#include <string.h>

static uint64_t sum_of(struct span text) {
  uint64_t sum = 0;
  for (int i = 0; i < text.length; i++)
    sum += (uint8_t)text.start[i];
  return sum;
}

static const char *answer(struct check_scope *scope, const struct query *query, uint64_t *value) {
  (void)scope;
  *value = sum_of(query->file) + sum_of(query->name) + query->address + query->number;
  return *value % 16 == 15 ? "there is no such thing" : NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = strndup((const char *)data, size);
  struct verdict verdict = evaluate_check(text, &(struct check_scope){answer});
  if (verdict.error_at < text || verdict.error_at > text + strlen(text))
    abort();
  free(text);
  return 0;
}
