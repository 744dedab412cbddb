/* What program.c needs, and rivals to what it has. */
int common = 3;
int replaceable = 2;

int helper(int value) {
  return value + common;
}
