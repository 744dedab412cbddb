/* A module with about SIZE bytes each of code, constants and data. */
#define TEXT(value) #value
#define PADDING(size) ".text; .fill " TEXT(size) ", 1, 0xcc"

__asm__(PADDING(SIZE));
const volatile char constants[SIZE] = {40};
char data[SIZE] = {2};

long entry(void) {
  return constants[0] + data[0];
}
