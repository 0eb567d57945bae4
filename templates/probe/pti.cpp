// Kineto includes this header, which up to PTI 0.10 includes one of Level Zero's.
#include <pti/pti_view.h>
