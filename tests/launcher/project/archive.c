int from_archive(void);

int from_archive(void) {
  return 1;
}
