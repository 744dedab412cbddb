// Unwind tables with a personality routine, groups, and a static object.
int helper(int);

struct Guard {
  virtual ~Guard() {
    helper(0);
  }
};

inline int shared() {
  static Guard guard;
  return helper(1);
}

int main() {
  try {
    Guard guard;
    return shared();
  } catch (int value) {
    throw value + 1;
  }
}
