/* A switch whose cases all differ, and depend on K. */
#define SWITCH(x, K)                                                                               \
  switch ((x) & 15) {                                                                              \
  case 0:                                                                                          \
    return (x) + (K);                                                                              \
  case 1:                                                                                          \
    return (x) * (K);                                                                              \
  case 2:                                                                                          \
    return (x) ^ (K);                                                                              \
  case 3:                                                                                          \
    return (x) >> (K);                                                                             \
  case 5:                                                                                          \
    return (K) - (x);                                                                              \
  case 6:                                                                                          \
    return (x) << (K);                                                                             \
  case 9:                                                                                          \
    return (x) / (K);                                                                              \
  default:                                                                                         \
    return ~(x);                                                                                   \
  }
