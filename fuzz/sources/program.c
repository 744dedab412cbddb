/* Most kinds of symbol, section and relocation, in few bytes. */
extern int far_data, near_data, absent __attribute__((weak));
int helper(int);

int common __attribute__((common));
__attribute__((weak)) int replaceable = 1;
__attribute__((used)) static const char *item = "text";
static char zeros[100] __attribute__((aligned(64)));

__attribute__((constructor(200))) static void start(void) {
  zeros[1] = 1;
}

__attribute__((destructor)) static void stop(void) {
  helper(zeros[near_data]);
}

#ifdef __ELF__
extern const char __start_notes[], __stop_notes[];
__attribute__((section("notes"), used)) static const char note[] = "note";

static int (*choose(void))(int) {
  return __stop_notes - __start_notes ? helper : 0;
}

int chosen(int) __attribute__((ifunc("choose")));
#else
#define chosen helper
#endif

int main(int count, char **words) {
  switch (count) {
  case 0:
    return chosen(common);
  case 1:
    return far_data;
  case 2:
    return &absent ? absent : replaceable;
  case 3:
    return (int)(1.5 * words[0][0]);
  case 4:
    return helper(4) + 1;
  default:
    return 0;
  }
}
