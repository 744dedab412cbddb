/* What main.c publishes. All the queries share this one copy. */
static long rows;

long emit_row(void) {
  return ++rows;
}
