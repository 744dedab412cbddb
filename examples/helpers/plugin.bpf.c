/* An untrusted plugin. All that it can reach of its host is declared here. */
extern const long factor;
extern long read_setting(const char *name, long name_size, long *value);
extern long add(long a, long b);
static long (*const report)(long value) = (void *)1000;

__attribute__((section("plugin"))) long start(long ask_for_secret) {
  long width;
  if (ask_for_secret)
    read_setting("secret", 6, &width);
  else
    read_setting("width", 5, &width);
  return report(add(width * factor, 2));
}
