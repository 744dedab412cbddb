int Py_BytesMain(int argc, char **argv);

int main(void) {
  char *argv[] = {"/usr/bin/python3", "-I", "-S", "-c", "print(sum(i*i for i in range(101)))", 0};
  return Py_BytesMain(5, argv);
}
