// libstdc++ from Mach-O. On arm64, Apple's callers rely on constructors to return `this`.
#include <iostream>
#include <memory>
#include <sstream>
#include <stdexcept>

static thread_local std::string name = "thread-local";

__attribute__((noinline)) static std::runtime_error *make(const char *text) {
  return new std::runtime_error(text);
}

int main() {
  std::unique_ptr<std::runtime_error> error(make("made"));
  std::ostringstream text;
  text << error->what() << ' ' << 1.5L << ' ' << name;
  try {
    throw std::out_of_range(text.str());
  } catch (const std::exception &caught) {
    std::cout << caught.what() << '\n';
  }
}
