// Runs the sketch `listen`. Each pass of the network takes as many milliseconds as the argument says.
#include "Arduino.h"
#include "examples/listen/listen.ino"

static unsigned long pass_ms;

int main(int, char **arguments) {
    pass_ms = strtoul(arguments[1], nullptr, 10);
    setup();
    listener.state.callbacks.on_result = [](void *, const ffm_result *) { delay(pass_ms); };
    while (now_ms < end_ms) loop();
}
