#include "sample.h"
#include <bzlib.h>
int main(void) {
  make_text();
  unsigned size = sizeof packed, restored = sizeof back;
  BZ2_bzBuffToBuffCompress(packed, &size, text, sizeof text, 9, 0, 0);
  BZ2_bzBuffToBuffDecompress(back, &restored, packed, size, 0, 0);
  printf("%u %x %x\n", size, digest(packed, size), digest(back, restored));
  BZFILE *file = BZ2_bzopen("file.bz2", "w");
  BZ2_bzwrite(file, text, sizeof text);
  BZ2_bzclose(file);
  file = BZ2_bzopen("file.bz2", "r");
  size = BZ2_bzread(file, packed, sizeof packed);
  printf("%u %x\n", size, digest(packed, size));
  BZ2_bzclose(file);
}
