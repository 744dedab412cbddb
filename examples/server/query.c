/* What main.c links again and again. */
long emit_row(void);

long run(void) {
  return emit_row();
}
