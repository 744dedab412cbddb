#include "sample.h"
#include <errno.h>
#include <zlib.h>
int main(void) {
  make_text();
  for (int level = 1; level <= 9; level += 4) {
    uLongf size = sizeof packed, restored = sizeof back;
    compress2((Bytef *)packed, &size, (Bytef *)text, sizeof text, level);
    uncompress((Bytef *)back, &restored, (Bytef *)packed, size);
    printf("%lu %x %lx %lx\n", size, digest(packed, size), crc32(0, (Bytef *)back, restored),
           adler32(1, (Bytef *)back, restored));
  }
  gzFile file = gzopen("file.gz", "wb");
  printf("%d\n", gzwrite(file, text, sizeof text));
  gzclose(file);
  file = gzopen("file.gz", "ab");
  gzprintf(file, "appended %d\n", 7);
  gzclose(file);
  file = gzopen("file.gz", "rb");
  gzseek(file, sizeof text, SEEK_SET);
  printf("%s", gzgets(file, back, 100));
  gzclose(file);
  printf("%d\n", !gzopen("file.gz", "wx") && errno == EEXIST);
}
