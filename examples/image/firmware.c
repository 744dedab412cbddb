/* What main.c links. */
void rom_print(const char *text);

int resets;

void reset(void) {
  rom_print("ready");
  rom_print(resets++ ? "again" : "for the first time");
}
