int first(int), second(int);

int pick(int which, int value) {
  switch (which) {
  case 0:
  case 3:
    return first(value) + 1;
  case 1:
    return second(value) * 3;
  case 2:
    return first(value + 2) - 5;
  case 4:
    return second(value - 7) ^ 9;
  case 5:
    return first(value * 11) | 6;
  default:
    return 0;
  }
}
