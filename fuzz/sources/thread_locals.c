_Thread_local int counter = 1;
static _Thread_local char zeros[32];

int main(void) {
  return ++zeros[++counter];
}
