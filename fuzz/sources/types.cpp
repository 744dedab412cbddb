namespace game {
enum class State {
  menu,
  playing
};
struct Shape {
  virtual int area() {
    return 1;
  }
  unsigned alive : 1, kind : 3;
};
template <class... T> struct Box : Shape {
  union {
    char name[2][4];
    Box *next;
  };
  State state;
};
} // namespace game
typedef struct {
  int a, b, c;
} Split;
game::Box<int> box;
int (*saved)(int, ...);
static Split split;
int tick(int by) {
  static int flag;
  auto named = [&](int n) { return n + by + box.area(); };
  int result = flag + (split.a += by) + split.c++;
  flag = 7;
  return named(result);
}
