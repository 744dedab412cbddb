// A program that instantiates much of the standard library: thousands of inline functions, with
// exceptions, vtables and string literals.
#include <map>
#include <regex>
#include <sstream>
#include <unordered_map>

template <class Char> static long count_words(const Char *text, const Char *pattern) {
  using String = std::basic_string<Char>;
  std::basic_regex<Char> word(pattern);
  std::unordered_map<String, long> counts;
  const Char *end = text + std::char_traits<Char>::length(text);
  for (std::regex_iterator<const Char *> match(text, end, word), none; match != none; ++match)
    counts[match->str()]++;
  std::map<String, long> sorted(counts.begin(), counts.end());
  std::basic_ostringstream<Char> report;
  for (const auto &[name, count] : sorted)
    report << name << count;
  return static_cast<long>(report.str().size());
}

extern "C" long entry() {
  return 42;
}

extern "C" long verify() {
  try {
    return count_words("", "(");
  } catch (const std::regex_error &) {
    return count_words("to be or not to be", "\\w+") * 100 + count_words(L"a bb a", L"[a-z]+");
  }
}
