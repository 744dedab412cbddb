#include "os/cancellation.h"

#include <pthread.h>

int cancellation_disable(void) {
  int state = PTHREAD_CANCEL_ENABLE;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
  return state;
}

void cancellation_restore(int state) {
  pthread_setcancelstate(state, &state);
}
