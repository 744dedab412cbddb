/* Choosing the slice of a universal file, which holds code for several processors. */
#ifndef GRAFT_LINK_SLICES_H
#define GRAFT_LINK_SLICES_H

#include "link/link.h"

/* Narrows a universal input to the slice for the link's processor, and leaves any other input as it
 * is. If nothing has decided the processor yet, the first input that is for only one does. */
bool link_select_slice(struct link *link, struct input *input);

#endif
