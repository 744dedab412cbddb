int on_exit(void (*handler)(int, void *), void *argument);

int main(void) {
  return on_exit(0, 0);
}
