/* The macros of <stdio.h> that read a FILE's fields. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SHOW(expression) printf("%s = %d\n", #expression, (int)(expression))

int main(void) {
  FILE *file = fopen("stream", "w+");
  for (const char *letter = "one\ntwo\n"; *letter; letter++)
    putc_unlocked(*letter, file);
  rewind(file);
  SHOW(fileno_unlocked(file) == fileno(file));
  SHOW(feof_unlocked(file));
  for (int letter; (letter = getc_unlocked(file)) != EOF;)
    putchar_unlocked(letter);
  SHOW(feof_unlocked(file));
  SHOW(ferror_unlocked(file));
  clearerr_unlocked(file);
  SHOW(feof(file));
  char line[8];
  SHOW(fgets(line, sizeof line, file) == NULL);
  SHOW(feof_unlocked(file));
  SHOW(ungetc('x', file));
  SHOW(feof_unlocked(file));
  SHOW(fclose(file));

  file = fopen("stream", "r");
  SHOW(fputc('x', file));
  SHOW(ferror_unlocked(file));
  fclose(file);
  file = fmemopen(strcpy(line, "12"), 2, "r");
  SHOW(getc_unlocked(file));
  fclose(file);
  file = popen("echo piped", "r");
  SHOW(getc_unlocked(file));
  SHOW(pclose(file));

  SHOW(fileno_unlocked(stderr));
  SHOW(getchar());
  SHOW(feof_unlocked(stdin));
  FILE *terminal = stdout;
  stdout = tmpfile();
  puts("not shown");
  long written = ftell(stdout);
  fclose(stdout);
  stdout = terminal;
  SHOW(written);
}
