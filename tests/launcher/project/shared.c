int from_shared(void);

int from_shared(void) {
  return 2;
}
