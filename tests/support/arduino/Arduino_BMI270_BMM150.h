// The second revision's library has the calls of the first's.
#include "Arduino_LSM9DS1.h"
